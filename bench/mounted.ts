import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { text } from 'node:stream/consumers';
import { SNAPYARD } from './measure.js';

/** `snapyard mount`, once its files can be read. Disposing of it interrupts it, as a user would. */
export async function startMount(args: string[], environment: NodeJS.ProcessEnv): Promise<AsyncDisposable> {
  const env = { ...process.env, ...environment };
  const child = spawn(process.execPath, [SNAPYARD, 'mount', ...args], { env, timeout: 900_000 });
  const ended = Promise.all([text(child.stderr), once(child, 'exit')]).then(([errors, [status]]) => {
    if (status !== 0) throw new Error(`snapyard mount ended with ${status}: ${errors}`);
  });
  await Promise.race([once(child.stdout, 'data'), ended]);
  return {
    [Symbol.asyncDispose](): Promise<void> {
      child.kill('SIGINT');
      return ended;
    },
  };
}
