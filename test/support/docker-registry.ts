// Debian's docker-registry on loopback, for tests and benchmarks.
import { execFile, spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { Cleanup } from '../../core/index.js';

export const LOGIN = { username: 'tester', password: 'open:sesame' };
const PASSWORD_BCRYPT = '$2b$04$5ujtIWCnQsGajcVRjjQyu.5s0EdLQKKmbCRX8EtHqLK1o996.5IFe';

export interface DockerRegistry extends AsyncDisposable {
  /** `127.0.0.1:PORT` */
  host: string;
  /** Copies an image, such as `oci:DIR:TAG`, to `PATH:TAG` with skopeo, keeping its blobs as they are. */
  fill(source: string, name: string, ...flags: string[]): Promise<void>;
  /** Where a blob is stored, for tests that damage one. */
  blobPath(digest: string): string;
}

export async function skopeo(...args: string[]): Promise<string> {
  return (await promisify(execFile)('skopeo', ['--insecure-policy', ...args], { timeout: 120_000 })).stdout;
}

export async function startDockerRegistry(
  options: { needsLogin?: boolean; tls?: { certificate: string; key: string } } = {},
): Promise<DockerRegistry> {
  await using cleanup = new Cleanup();
  const directory = mkdtempSync(join(tmpdir(), 'snapyard-registry-'));
  cleanup.defer(() => rmSync(directory, { recursive: true, force: true }));
  const [configPath, passwordsPath] = [join(directory, 'config.yml'), join(directory, 'htpasswd')];
  writeFileSync(passwordsPath, `${LOGIN.username}:${PASSWORD_BCRYPT}\n`);
  const config = {
    version: '0.1',
    log: { accesslog: { disabled: true } },
    storage: { filesystem: { rootdirectory: directory } },
    http: { addr: '127.0.0.1:0', secret: 'tests', tls: options.tls },
    auth: options.needsLogin ? { htpasswd: { realm: 'tests', path: passwordsPath } } : undefined,
  };
  writeFileSync(configPath, JSON.stringify(config));

  const child = spawn('docker-registry', ['serve', configPath], { stdio: ['ignore', 'ignore', 'pipe'] });
  const closed = once(child, 'close');
  const stop = (): void => void child.kill('SIGKILL');
  process.once('exit', stop);
  cleanup.defer(async () => {
    process.off('exit', stop);
    stop();
    await closed;
  });
  const host = await new Promise<string>((resolve, reject) => {
    let output = '';
    child.stderr.on('data', (chunk) => {
      output = `${output.slice(-2000)}${chunk}`;
      const address = /listening on (127\.0\.0\.1:\d+)\D/.exec(output)?.[1];
      if (address) resolve(address);
    });
    closed.then(() => reject(new Error(`docker-registry did not start: ${output}`)), reject);
  });

  const login = options.needsLogin ? ['--dest-creds', `${LOGIN.username}:${LOGIN.password}`] : [];
  const owned = cleanup.move();
  return {
    host,
    async fill(source, name, ...flags): Promise<void> {
      const copy = ['copy', '-q', '--preserve-digests', '--dest-tls-verify=false', ...login, ...flags];
      await skopeo(...copy, source, `docker://${host}/${name}`);
    },
    blobPath: (digest) =>
      join(directory, 'docker/registry/v2/blobs/sha256', digest.slice(7, 9), digest.slice(7), 'data'),
    [Symbol.asyncDispose]: () => owned[Symbol.asyncDispose](),
  };
}
