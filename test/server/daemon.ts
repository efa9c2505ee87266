import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { createInterface } from 'node:readline';
import { commandLine, PROGRAM } from '../support/cli.js';

/** `snapyard serve` on a free loopback port, once it is ready. Disposing of it is a graceful stop. */
export async function startDaemon(home: string, environment: Record<string, string> = {}, program = PROGRAM) {
  const cli = commandLine(home, { SNAPYARD_LISTEN: '127.0.0.1:0', SNAPYARD_WARM_POOL: '0', ...environment });
  const child = spawn(process.execPath, [program, 'serve'], { env: cli.env, timeout: 900_000, killSignal: 'SIGKILL' });
  const closed = once(child, 'close');
  let log = '';
  child.stderr.on('data', (chunk) => {
    log += chunk;
  });
  const [line] = await Promise.race([once(createInterface(child.stdout), 'line'), closed]);
  const url = /https?:\S+/.exec(String(line))?.[0];
  if (!url) throw new Error(`The daemon did not start: ${log}`);
  const key: string = (await cli.json('key', 'show')).key;

  async function call(method: string, path: string, body?: unknown, headers: Record<string, string> = {}) {
    const response = await fetch(url + path, {
      method,
      headers: { 'x-api-key': key, ...headers },
      body: Buffer.isBuffer(body) ? body : JSON.stringify(body),
    });
    const bytes = Buffer.from(await response.arrayBuffer());
    const isJson = response.headers.get('content-type')?.includes('json') && bytes.length > 0;
    return {
      status: response.status,
      headers: response.headers,
      bytes,
      body: isJson ? JSON.parse(`${bytes}`) : `${bytes}`,
    };
  }

  /** Gives its exit status. */
  async function stop(signal: NodeJS.Signals = 'SIGTERM'): Promise<number | null> {
    child.kill(signal);
    return (await closed)[0];
  }

  return {
    url,
    key,
    cli,
    pid: Number(child.pid),
    call,
    stop,
    log: () => log,
    [Symbol.asyncDispose]: async () => void (await stop()),
  };
}

export type TestDaemon = Awaited<ReturnType<typeof startDaemon>>;
