import { randomBytes } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { errorCode, ignoring, retry, unavailable } from '../../core/index.js';
import { Agent } from './agent.js';
import type { Connection, Request } from './connection.js';
import { type GuestDrive, mountDrive } from './drives.js';
import { brokenProtocol, timedOut } from './errors.js';
import { ConnectionPool, type Dial } from './pool.js';
import { AGENT_PROTOCOL_VERSION, PROTOCOL_MAGIC } from './protocol.js';
import type { FieldReader } from './wire.js';

const DEFAULT_TIMEOUT_MS = 300_000;
const BOOT_PROBE_INTERVAL_MS = 100;
const MAX_BOOT_PROBES = 20;
const RETRY_INTERVAL_MS = 10;
/** A handshake that takes longer has left the guest's clock behind by as much. */
const CLOCK_TOLERANCE_MS = 250;
const SEED_BYTES = 32;

const HELLO: Request = { name: 'hello', action: 'greet the host', timeoutMs: Infinity };

export interface ConnectOptions {
  /** Both set the clock, reseed randomness and drop older connections. `boot` first waits for the agent to listen. */
  after?: 'boot' | 'restore';
  hostname?: string;
  /** What programs in the guest get from envd's `/envs`. */
  variables?: Readonly<Record<string, string>>;
  /** Those that the guest lacks are mounted. */
  drives?: readonly GuestDrive[];
  timeoutMs?: number;
  signal?: AbortSignal;
}

/** Waits until the agent answers, and leaves the guest ready for commands. */
export async function connectAgent(dial: Dial, options: ConnectOptions = {}): Promise<Agent> {
  const { signal, timeoutMs = DEFAULT_TIMEOUT_MS } = options;
  signal?.throwIfAborted();
  const pool = new ConnectionPool(dial);
  const attempt = new AbortController();
  const giveUp = (reason: unknown): void => {
    attempt.abort(reason);
    pool.close(reason);
  };
  const onAbort = (): void => giveUp(signal?.reason);
  const deadline = setTimeout(() => giveUp(timedOut(HELLO.action, timeoutMs)), timeoutMs);
  signal?.addEventListener('abort', onAbort);
  try {
    if (options.after === 'boot') await awaitBoot(dial, attempt.signal);
    const onFailure = (error: unknown): number => {
      if (errorCode(error) !== 'agent-disconnected') throw error;
      return RETRY_INTERVAL_MS;
    };
    const policy = { firstPauseMs: 0, onFailure, signal: attempt.signal };
    return new Agent(pool, await retry(() => handshake(pool, options), policy));
  } catch (error) {
    pool.close();
    throw attempt.signal.aborted ? attempt.signal.reason : error;
  } finally {
    clearTimeout(deadline);
    signal?.removeEventListener('abort', onAbort);
  }
}

/** A connection made too early may hang for seconds, and a good one may be slow, so the probes overlap. */
async function awaitBoot(dial: Dial, signal: AbortSignal): Promise<void> {
  const probes: ConnectionPool[] = [];
  let answered: () => void;
  const answer = new Promise<boolean>((resolve) => {
    answered = () => resolve(true);
  });
  try {
    do {
      const probe = new ConnectionPool(dial);
      if (probes.push(probe) > MAX_BOOT_PROBES) probes.shift()?.close();
      probe.call(HELLO).then(
        () => answered(),
        () => probe.close(),
      );
    } while (!(await Promise.race([answer, sleep(BOOT_PROBE_INTERVAL_MS, false, { signal })])));
  } finally {
    for (const probe of probes) probe.close();
  }
}

function setClock(): Request {
  const nowMs = Date.now();
  return {
    name: 'setClock',
    fields: [BigInt(Math.floor(nowMs / 1000)), (nowMs % 1000) * 1e6],
    action: 'set the clock',
  };
}

function preparations({ after, hostname }: ConnectOptions): Request[] {
  const requests: Request[] = [];
  if (after) {
    const seed = { bytes: randomBytes(SEED_BYTES) };
    requests.push(setClock(), { name: 'reseed', fields: [seed], action: 'reseed randomness' });
    requests.push({ name: 'dropOlder', action: 'drop stale connections' });
  }
  if (hostname !== undefined) requests.push({ name: 'setHostname', fields: [hostname], action: 'set the host name' });
  return requests;
}

/** The first agent does not know the request. */
function setVariables(connection: Connection, variables: object): Promise<unknown> {
  const request: Request = { name: 'setVariables', fields: [JSON.stringify(variables)], action: 'set the variables' };
  return ignoring(['ENOSYS'], connection.call(request));
}

/** One round trip. Gives the agent's protocol version. */
async function handshake(pool: ConnectionPool, options: ConnectOptions): Promise<number> {
  const connection = await pool.take();
  try {
    const startedMs = performance.now();
    const [version] = await Promise.all([
      connection.call(HELLO).then(readVersion),
      ...preparations(options).map((request) => connection.call(request)),
      options.variables && setVariables(connection, options.variables),
      ...(options.drives ?? []).map((drive) => mountDrive(connection, drive)),
    ]);
    if (options.after && performance.now() - startedMs > CLOCK_TOLERANCE_MS) await connection.call(setClock());
    return version;
  } finally {
    pool.release(connection);
  }
}

function readVersion(reply: FieldReader): number {
  if (reply.u32() !== PROTOCOL_MAGIC) throw brokenProtocol('something else answers on its port');
  const version = reply.u32();
  if (version >= 1 && version <= AGENT_PROTOCOL_VERSION) return version;
  const message = `The guest's agent speaks protocol ${version}, and this release speaks up to ${AGENT_PROTOCOL_VERSION}.`;
  throw unavailable('agent-version', message, "Upgrade snapyard, or boot afresh from the snapshot's disk.");
}
