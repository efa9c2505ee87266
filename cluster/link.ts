import { readFileSync } from 'node:fs';
import type { ClientRequest, RequestOptions } from 'node:http';
import { isIP } from 'node:net';
import { rootCertificates } from 'node:tls';
import { z } from 'zod';
import { isErrorKind } from '../client/index.js';
import {
  badInput,
  type ErrorKind,
  errorCode,
  errorFromData,
  errorMessage,
  formatSize,
  HttpPool,
  joinChunks,
  log,
  MiB,
  responseTo,
  type Settings,
  unavailable,
} from '../core/index.js';
import { CALL_PREFIX, type Call } from './protocol.js';
import { ClusterSecret, VOUCHER_HEADER } from './secret.js';

const CALL_TIMEOUT_MS = 5000;
/** Far below the time after which a member closes an idle connection. */
const IDLE_TIMEOUT_MS = 60_000;
/** Whatever answers at a member's address is read before it has proved anything. */
const MAX_REPLY_BYTES = 256 * MiB;
const NO_ANSWER = 'member-unreachable';

const ENVELOPE = z.object({
  reply: z.optional(z.unknown()),
  error: z.optional(
    z.object({ kind: z.custom<ErrorKind>(isErrorKind), code: z.string(), message: z.string(), hint: z.string() }),
  ),
});

type Envelope = z.infer<typeof ENVELOPE>;

/** A node, or without `id` a scheduler. */
export interface Member {
  id?: string;
  url: string;
}

export function schedulersOf({ schedulers = [] }: Settings): Member[] {
  if (schedulers.length > 0) return schedulers.map((url) => ({ url }));
  throw badInput('no-scheduler', 'No scheduler is configured.', 'Give --schedulers http://HOST:9090.');
}

/** For a call whose failure to arrive is a reason to try another node. */
export function orSilence(error: unknown): undefined {
  if (errorCode(error) !== NO_ANSWER) throw error;
  log.debug(errorMessage(error));
  return undefined;
}

/** For a call that can be done without. Silence is routine, and any other failure is worth a look. */
export function orNothing(error: unknown): undefined {
  log[errorCode(error) === NO_ANSWER ? 'debug' : 'warn'](errorMessage(error));
  return undefined;
}

function readAuthorities(path: string): string[] {
  try {
    return [...rootCertificates, readFileSync(path, 'utf8')];
  } catch (error) {
    throw badInput('bad-cluster-ca', `--cluster-ca cannot be read: ${errorMessage(error)}`, 'Give a PEM file.');
  }
}

/** Connections to other members. */
export class Link implements AsyncDisposable {
  readonly secret: ClusterSecret;
  readonly #pool: HttpPool;

  constructor(settings: Pick<Settings, 'clusterSecret' | 'clusterCa'>) {
    this.secret = new ClusterSecret(settings);
    const ca = settings.clusterCa && readAuthorities(settings.clusterCa);
    this.#pool = new HttpPool({ timeout: IDLE_TIMEOUT_MS, noDelay: true, ca });
  }

  /** The certificate is checked against the member's address, whatever Host header the request carries. */
  open({ url }: Member, options: RequestOptions): ClientRequest {
    const address = new URL(url);
    const isName = !isIP(address.hostname) && !address.hostname.startsWith('[');
    return this.#pool.open(address, { ...options, servername: isName ? address.hostname : '' });
  }

  /** Throws what the member threw, or NO_ANSWER. A reply proves that the member holds the secret and that id. */
  async call<Request, Reply>(
    member: Member,
    { name, reply }: Call<Request, Reply>,
    request: Request,
    signal: AbortSignal = AbortSignal.timeout(CALL_TIMEOUT_MS),
  ): Promise<Reply> {
    const envelope = await this.#exchange(member, CALL_PREFIX + name, request, signal).catch((error: unknown) => {
      const who = member.id === undefined ? `The scheduler ${member.url}` : `The node ${member.id}`;
      const cause = signal.aborted ? 'it took too long' : errorMessage(error);
      throw unavailable(NO_ANSWER, `${who} does not answer: ${cause}.`, 'Try again, or see snapyard nodes.');
    });
    if (envelope.error) throw errorFromData(envelope.error);
    return reply.parse(envelope.reply);
  }

  async [Symbol.asyncDispose](): Promise<void> {
    this.#pool[Symbol.dispose]();
  }

  async #exchange(member: Member, path: string, request: unknown, signal: AbortSignal): Promise<Envelope> {
    const voucher = this.secret.vouch('POST', path, { to: member.id });
    const outgoing = this.open(member, { method: 'POST', path, headers: { [VOUCHER_HEADER]: voucher }, signal });
    const answer = await responseTo(outgoing.end(this.secret.encrypt(`request ${voucher}`, request))).catch((error) => {
      // The member may have closed a kept connection just as it was used again.
      if (!outgoing.reusedSocket || signal.aborted) throw error;
    });
    if (!answer) return this.#exchange(member, path, request, signal);
    const encrypted = await joinChunks(answer, (bytes) => {
      if (bytes > MAX_REPLY_BYTES) throw new Error(`its reply is over ${formatSize(MAX_REPLY_BYTES)}`);
    });
    const { data } = ENVELOPE.safeParse(this.secret.decrypt(`reply ${voucher}`, encrypted, Infinity));
    if (data) return data;
    if (answer.statusCode === 401) throw new Error('its cluster secret, its id or its clock differs');
    if (answer.statusCode === 503) throw new Error('it has no room for another connection');
    throw new Error(`what answers there with status ${answer.statusCode} is no member of this cluster`);
  }
}
