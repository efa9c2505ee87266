// Joins this process's standard streams to a command in a guest.

import { once } from 'node:events';
import { Cleanup, log, logFailure } from '../core/index.js';
import type { Exit, GuestProcess, TerminalSize } from '../runtime/index.js';

export function terminalSize(): TerminalSize {
  return { columns: process.stdout.columns || 80, rows: process.stdout.rows || 24 };
}

/** `onOutput` is called before each piece is written. */
export async function attachStreams(command: GuestProcess, sendsInput: boolean, onOutput: () => void): Promise<Exit> {
  await using cleanup = new Cleanup();
  if (command.hasTerminal) {
    const resize = (): void =>
      void command.resize(terminalSize()).catch(logFailure('The terminal was not resized', 'debug'));
    process.stdout.on('resize', resize);
    cleanup.defer(() => process.stdout.off('resize', resize));
  }
  if (sendsInput) {
    cleanup.defer(() => process.stdin.destroy());
    if (command.hasTerminal && process.stdin.isTTY) {
      process.stdin.setRawMode(true);
      cleanup.defer(() => process.stdin.setRawMode(false));
    }
    // A command may end, or close its input, before it has read all of ours.
    sendInput(command).catch(logFailure('Input was left unsent', 'debug'));
  }
  const exit = await command.wait(async ({ stream, data }) => {
    onOutput();
    const target = stream === 'stderr' ? process.stderr : process.stdout;
    if (!target.write(data)) await once(target, 'drain');
  });
  if (exit.outOfMemory) log.warn('The command was killed: the guest ran out of memory.');
  return exit;
}

async function sendInput(command: GuestProcess): Promise<void> {
  for await (const chunk of process.stdin) await command.write(chunk);
  await (command.hasTerminal ? command.write(Buffer.from('\x04')) : command.closeStdin());
}
