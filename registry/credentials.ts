import { execFile } from 'node:child_process';
import { readFile } from 'node:fs/promises';
import { homedir } from 'node:os';
import { join } from 'node:path';
import { badInput, errorCode, errorMessage, ignoring, log, memberOf, textOf, tryParseJson } from '../core/index.js';
import { canonicalHost, DOCKER_HUB } from './image-name.js';

export type RegistryCredentials =
  | { username: string; password: string }
  /** An OAuth2 refresh token, which the registry's token service exchanges. */
  | { identityToken: string }
  /** Sent to the registry as it is. */
  | { registryToken: string };

const DOCKER_HUB_LOGIN_KEY = 'https://index.docker.io/v1/';
const HELPER_TIMEOUT_MS = 60_000;

export function dockerConfigDir(environment: NodeJS.ProcessEnv): string {
  return environment.DOCKER_CONFIG || join(homedir(), '.docker');
}

/** Keys are hosts or URLs. Podman and skopeo also write `host/path`, and then the longest match wins. */
function entryFor(table: unknown, host: string, path: string): unknown {
  if (typeof table !== 'object' || table === null) return undefined;
  const matches = Object.keys(table).flatMap((key) => {
    const [keyHost = '', ...components] = key.replace(/^https?:\/\//, '').split('/');
    const prefix = key.includes('://') ? '' : components.map((component) => component && `${component}/`).join('');
    return canonicalHost(keyHost) === host && `${path}/`.startsWith(prefix) ? [{ key, prefix }] : [];
  });
  const [best] = matches.sort((a, b) => b.prefix.length - a.prefix.length);
  return best && memberOf(table, best.key);
}

function storedCredentials(entry: unknown): RegistryCredentials | undefined {
  const [identityToken, registryToken] = [textOf(entry, 'identitytoken'), textOf(entry, 'registrytoken')];
  if (identityToken) return { identityToken };
  if (registryToken) return { registryToken };
  const pair = /^([^:]*):(.*)$/s.exec(Buffer.from(textOf(entry, 'auth') ?? '', 'base64').toString());
  const [username, password] = pair ? pair.slice(1) : [textOf(entry, 'username'), textOf(entry, 'password')];
  return username && password ? { username, password } : undefined;
}

/** A helper that fails is only a warning, since a public image needs nothing from it. */
function askHelper(
  name: string,
  host: string,
  env: NodeJS.ProcessEnv,
  signal: AbortSignal,
): Promise<RegistryCredentials | undefined> {
  const program = `docker-credential-${name}`;
  return new Promise((resolve) => {
    const options = { env, signal, timeout: HELPER_TIMEOUT_MS, killSignal: 'SIGKILL' } as const;
    const child = execFile(program, ['get'], options, (error, stdout) => {
      const answer = error ? undefined : tryParseJson(stdout);
      const [username, secret] = [textOf(answer, 'Username'), textOf(answer, 'Secret')];
      if (error && !signal.aborted && !/credentials not found/i.test(stdout)) {
        const fault = errorCode(error) === 'ENOENT' ? 'is not installed' : 'failed';
        log.warn(`${program} ${fault}, so it gave no credentials for ${host}.`);
      }
      if (!username || !secret) resolve(undefined);
      else resolve(username === '<token>' ? { identityToken: secret } : { username, password: secret });
    });
    // A helper may exit without reading.
    child.stdin?.on('error', () => {}).end(host === DOCKER_HUB ? DOCKER_HUB_LOGIN_KEY : host);
  });
}

/** What `docker login` stored for a registry: in a helper of its own, the default helper, or the file. */
export async function findDockerCredentials(
  host: string,
  path: string,
  environment: NodeJS.ProcessEnv,
  signal: AbortSignal,
): Promise<RegistryCredentials | undefined> {
  const file = environment.REGISTRY_AUTH_FILE || join(dockerConfigDir(environment), 'config.json');
  const text = await ignoring(['ENOENT', 'ENOTDIR'], readFile(file, 'utf8')).catch((error: unknown) => {
    // As with a helper that fails: a public image needs nothing from it.
    log.warn(`${file} cannot be read (${errorMessage(error)}), so it gave no credentials for ${host}.`);
    return undefined;
  });
  if (!text?.trim()) return undefined;
  const config = tryParseJson(text);
  const helper = entryFor(memberOf(config, 'credHelpers'), host, path) ?? memberOf(config, 'credsStore') ?? '';
  if (config === undefined || typeof helper !== 'string' || !/^[\w.-]*$/.test(helper)) {
    throw badInput('bad-docker-config', `${file} is not a valid Docker configuration.`, 'Repair it, or log in again.');
  }
  const fromHelper = helper === '' ? undefined : await askHelper(helper, host, environment, signal);
  return fromHelper ?? storedCredentials(entryFor(memberOf(config, 'auths'), host, path));
}
