import { MiB, textOf, tryParseJson, unavailable } from '../core/index.js';
import { type Challenge, parseChallenges } from './challenge.js';
import type { RegistryCredentials } from './credentials.js';
import { refusal } from './failures.js';
import type { Reply } from './reply.js';
import { type Authorization, type HttpRequest, onwardUrl, type Transport } from './transport.js';

export interface AuthorizerOptions {
  transport: Transport;
  host: string;
  /** Such as `repository:team/app:pull`. */
  scope: string;
  /** Called for each challenge, because a helper's credentials expire too. */
  findCredentials(): Promise<RegistryCredentials | undefined>;
  /** Ends with the client. Requests share a renewal, so no one request may abort it. */
  signal: AbortSignal;
}

function basicValue(credentials: RegistryCredentials | undefined): string | undefined {
  if (!credentials || !('username' in credentials)) return undefined;
  return `Basic ${Buffer.from(`${credentials.username}:${credentials.password}`).toString('base64')}`;
}

/** Answers one registry's challenges. Nothing is sent before the registry asks for it. */
export class Authorizer {
  current: Authorization | undefined;
  #renewal: Promise<void> | undefined;
  /** The latest, since a 403 brings none. */
  #challenges: Challenge[] = [];

  constructor(private readonly options: AuthorizerOptions) {}

  /** Replaces the authorization that `reply` rejected, unless another request has already. */
  async renew(rejected: Authorization | undefined, reply: Reply): Promise<void> {
    if (this.current !== rejected) return;
    this.#renewal ??= this.#answer(reply).finally(() => {
      this.#renewal = undefined;
    });
    await this.#renewal;
  }

  async #answer(reply: Reply): Promise<void> {
    if (reply.status === 401) this.#challenges = parseChallenges(reply.header('www-authenticate') ?? '');
    const challenges = this.#challenges;
    const bearer = challenges.find(({ scheme }) => scheme === 'bearer');
    const credentials = await this.options.findCredentials();
    let value: string | undefined;
    if (bearer) value = `Bearer ${await this.#token(reply.url, bearer, credentials)}`;
    else if (challenges.some(({ scheme }) => scheme === 'basic')) value = basicValue(credentials);
    this.current = value === undefined ? undefined : { origin: reply.url.origin, value };
  }

  async #token(registry: URL, { parameters }: Challenge, credentials?: RegistryCredentials): Promise<string> {
    if (credentials && 'registryToken' in credentials) return credentials.registryToken;
    const { transport, host, scope, signal } = this.options;
    const url = onwardUrl(registry, parameters.get('realm') ?? '');
    const scopes = new Set([scope, ...(parameters.get('scope')?.split(' ') ?? [])]);
    const service = parameters.get('service');
    let request: HttpRequest = { method: 'GET', url, signal };
    if (credentials && 'identityToken' in credentials) {
      const form = new URLSearchParams({
        grant_type: 'refresh_token',
        refresh_token: credentials.identityToken,
        client_id: 'snapyard',
        service: service ?? '',
        scope: [...scopes].join(' '),
      });
      const headers = { 'content-type': 'application/x-www-form-urlencoded' };
      request = { ...request, method: 'POST', headers, body: () => Buffer.from(form.toString()) };
    } else {
      if (service) url.searchParams.set('service', service);
      for (const each of scopes) url.searchParams.append('scope', each);
    }
    const value = basicValue(credentials);
    const reply = await transport.send(request, value === undefined ? undefined : { origin: url.origin, value });
    if (!reply.isOk) throw await refusal(reply, host, `a token for ${scope}`);
    const answer = tryParseJson(String(await reply.bytes(MiB)));
    const token = textOf(answer, 'token') || textOf(answer, 'access_token');
    if (token && /^[\x21-\x7e]+$/.test(token)) return token;
    throw unavailable('registry-no-token', `${url.host} gave no token for ${host}.`, "Tell the registry's operator.");
  }
}
