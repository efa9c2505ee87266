import { type ChildProcess, fork } from 'node:child_process';
import {
  type ByteRange,
  Caller,
  formatReference,
  logFailure,
  type Reference,
  type Settings,
  type SnapyardError,
  toSnapyardError,
  unavailable,
} from '../../core/index.js';
import type { SnapshotRecord } from '../../formats/index.js';
import { weighSession } from '../system/scheduling.js';
import type { BlockEvent, BlockOptions, BlockService } from './service.js';

/** The owner's side of a process that serves files. A transport says where they show. They go when the owner does. */
export abstract class BlockClient extends Caller<BlockService> implements AsyncDisposable {
  /** Resolves when the files are gone for any cause but disposal: with an error, or undefined if they were detached. */
  readonly lost: Promise<SnapyardError | undefined>;
  /** Whether a write waits for space now. */
  hasStalledWrites = false;
  /** Called whenever that begins. */
  onStall: (() => void) | undefined;
  readonly #server: ChildProcess;
  readonly #started: Promise<void>;
  #hasEnded = false;
  #attached: Promise<void> | undefined;
  readonly #exitStatus: Promise<unknown>;

  /** `program` calls `serveBlocks`. Files can be served at once, and show in `directory` after `attach`. */
  constructor(
    program: string,
    readonly directory: string,
    settings: Settings,
    options: BlockOptions,
  ) {
    const server = fork(program, {
      // In a session of its own, so that a terminal's Ctrl-C and Ctrl-Z reach only the owner.
      detached: true,
      execArgv: [],
      serialization: 'advanced',
      stdio: ['ignore', 'ignore', 'inherit', 'ipc'],
    });
    super(server);
    weighSession(server.pid);
    this.#server = server;
    this.#exitStatus = new Promise((resolve) => {
      server.on('error', resolve).on('exit', (code, signal) => resolve(signal ?? code));
    });
    this.lost = new Promise((resolve) => {
      server.on('message', (message: BlockEvent | object) => {
        if (message === 'detached') resolve(undefined);
        this.#hasEnded ||= message === 'detached';
        if (message === 'stalled' || message === 'unstalled') this.hasStalledWrites = message === 'stalled';
        if (message === 'stalled') this.onStall?.();
      });
      void this.#exitStatus.then((status) => {
        const reason = mountEnded(`The process that served ${directory} has ended (${status}).`);
        this.end(reason);
        if (status !== 0) resolve(reason);
      });
    });
    this.#started = this.call('start', settings, options).catch(this.logUnlessEnded('Files cannot be served'));
  }

  /** Where a VMM opens the file. */
  abstract pathOf(name: string): string;
  /** Has the kernel read ranges of a file into its page cache, without waiting for them. */
  abstract preload(name: string, ranges: readonly ByteRange[], signal?: AbortSignal): Promise<void>;
  /** Has the kernel drop all that it keeps of a file that was removed. */
  protected abstract forget(name: string): Promise<void>;
  /** Clears what a process that was killed has left attached. */
  protected abstract detach(): void;

  /** It happens once. If it fails, so does every later call, so nobody need wait for it. */
  attach(): Promise<void> {
    this.#attached ??= this.call('attach');
    this.#attached.catch((error: unknown) => {
      this.#hasEnded = true;
      this.end(toSnapyardError(error));
    });
    return this.#attached;
  }

  /** Tells the cache by which name a snapshot was asked for, for `cache ls`. */
  noteName(record: SnapshotRecord, reference: Reference | undefined): void {
    if (reference && 'name' in reference)
      this.call('noteName', record, formatReference(reference)).catch(
        this.logUnlessEnded('A name was not noted in the cache'),
      );
  }

  /** Removes files that nothing has open. `prefix` is a snapshot's. */
  async remove(names: readonly string[], prefix?: string): Promise<void> {
    const onFailure = this.logUnlessEnded('A served file was not removed');
    await this.call('remove', names, prefix).catch(onFailure);
    await Promise.all(names.map((name) => this.forget(name).catch(onFailure)));
  }

  /** For work that nobody waits for. Once the files are gone, `lost` or `attach` gives the cause of all its failures. */
  logUnlessEnded(what: string): (error: unknown) => void {
    return (error) => logFailure(what, this.#hasEnded || !this.#server.connected ? 'debug' : 'warn')(error);
  }

  async [Symbol.asyncDispose](): Promise<void> {
    // A process that is still loading would miss a disconnection.
    await this.#started;
    if (this.#server.connected) this.#server.disconnect();
    if ((await this.#exitStatus) !== 0 && this.#attached) this.detach();
  }
}

export function mountEnded(message: string): SnapyardError {
  return unavailable('mount-ended', message, 'Start again. If it was killed, see whether memory ran out.');
}
