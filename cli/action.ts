import type { Command, Option } from 'commander';
import {
  badInput,
  configureLog,
  escapeControls,
  isKind,
  loadSettings,
  type Settings,
  type WorkOptions,
} from '../core/index.js';
import { printable } from './output.js';
import { ProgressBar } from './progress-bar.js';

/** What a command's body is given. Pass it on wherever WorkOptions are taken. */
export interface Invocation extends Required<WorkOptions> {
  settings: Settings;
  /** Prints the result: `value` with --json, and otherwise `text`, if there is any. */
  print(value: unknown, text?: string): void;
  /** Writes a line about the work to stderr, above the progress bar. */
  note(text: string): void;
  /** Erases the progress bar, for a command that prints its result itself. */
  endProgress(): void;
  /** From here on a signal is the command's normal end, so a failure after it is not shown as an interruption. */
  expectSignal(): void;
  isJson: boolean;
}

/**
 * Sets a command's body. It receives the command's arguments and then its options, as commander gives
 * them. The first SIGINT or SIGTERM aborts `signal`, so that the body can clean up; the second ends the process.
 */
export function setAction<Arguments extends unknown[]>(
  command: Command,
  body: (invocation: Invocation, ...args: Arguments) => Promise<void>,
): void {
  command.options.forEach(nameInErrors);
  command.action(async (...args) => {
    const flags = command.optsWithGlobals();
    const settings = loadSettings(flags);
    configureLog({ level: settings.logLevel ?? 'warn', format: 'text' });

    const interruption = new AbortController();
    const interrupt = (): void => (interruption.signal.aborted ? process.exit(130) : interruption.abort());
    process.on('SIGINT', interrupt).on('SIGTERM', interrupt);

    const bar = new ProgressBar(process.stderr);
    const isJson = flags.json === true;
    let isSignalExpected = false;
    const invocation: Invocation = {
      settings,
      isJson,
      signal: interruption.signal,
      expectSignal: () => {
        isSignalExpected = true;
      },
      onProgress: (progress) => bar.show(progress),
      endProgress: () => bar.clear(),
      note: (text) => {
        bar.clear();
        process.stderr.write(`${printable(text.replaceAll('\t', '    '))}\n`);
      },
      print: (value, text) => {
        bar.clear();
        const output = isJson ? escapeControls(JSON.stringify(value, null, 2) ?? '') : text;
        if (output) process.stdout.write(`${output}\n`);
      },
    };
    try {
      await body(invocation, ...(args as Arguments));
    } catch (error) {
      if (!isSignalExpected) interruption.signal.throwIfAborted();
      throw error;
    } finally {
      bar.clear();
      process.off('SIGINT', interrupt).off('SIGTERM', interrupt);
    }
  });
}

function nameInErrors(option: Option): void {
  const { parseArg } = option;
  if (!parseArg) return;
  option.argParser((text, earlier) => {
    try {
      return parseArg(text, earlier);
    } catch (error) {
      throw isKind(error, 'bad-input') ? badInput(error.code, `${option.long}: ${error.message}`, error.hint) : error;
    }
  });
}

/** For a command that serves until it gets a signal. */
export function listening({ signal, print, expectSignal }: Invocation): {
  signal: AbortSignal;
  onReady(service: { url: string }): void;
} {
  const onReady = (service: { url: string }): void => {
    expectSignal();
    print(service, `Listening on ${service.url}`);
  };
  return { signal, onReady };
}

export function addExamples(command: Command, ...examples: string[]): void {
  command.addHelpText('after', `\nExample${examples.length > 1 ? 's' : ''}:\n  ${examples.join('\n  ')}`);
}

/** Collects a flag that may be given several times. */
export function repeated(value: string, earlier: string[] = []): string[] {
  return [...earlier, value];
}
