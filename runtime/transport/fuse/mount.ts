import { type ChildProcess, fork } from 'node:child_process';
import { unlink } from 'node:fs/promises';
import { join } from 'node:path';
import {
  entryPoint,
  formatReference,
  type Reference,
  type Settings,
  type SnapyardError,
  toSnapyardError,
  unavailable,
} from '../../../core/index.js';
import type { SnapshotRecord } from '../../../formats/index.js';
import { Caller } from '../../system/process-calls.js';
import { weighSession } from '../../system/scheduling.js';
import { unmountDevice } from './device.js';
import type { MountOptions, MountService } from './service.js';

/** A FUSE mount, as its owner sees it. It goes when it is disposed of, or when the owner dies. */
export class Mount extends Caller<MountService> implements AsyncDisposable {
  readonly directory: string;
  /** Resolves when the files are gone for any cause but disposal: with an error, or undefined after an unmount. */
  readonly lost: Promise<SnapyardError | undefined>;
  readonly #server: ChildProcess;
  readonly #started: Promise<void>;
  #attached: Promise<void> | undefined;
  readonly #exitStatus: Promise<unknown>;

  /** Files can be served at once, and show in the folder after `attach`. */
  constructor(settings: Settings, options: MountOptions) {
    const server = fork(entryPoint('mount.process'), {
      // In a session of its own, so that a terminal's Ctrl-C and Ctrl-Z reach only the owner.
      detached: true,
      execArgv: [],
      serialization: 'advanced',
      stdio: ['ignore', 'ignore', 'inherit', 'ipc'],
    });
    super(server);
    weighSession(server.pid);
    this.#server = server;
    this.directory = options.directory;
    this.#exitStatus = new Promise((resolve) => {
      server.on('error', resolve).on('exit', (code, signal) => resolve(signal ?? code));
    });
    this.lost = new Promise((resolve) => {
      server.on('message', (message) => message === 'unmounted' && resolve(undefined));
      void this.#exitStatus.then((status) => {
        const reason = mountEnded(`The process that served ${this.directory} has ended (${status}).`);
        this.end(reason);
        if (status !== 0) resolve(reason);
      });
    });
    this.#started = this.call('start', settings, options).catch(() => {});
  }

  /** Mounts the folder, once. If that fails, so does every later call, so nobody need wait for it. */
  attach(): Promise<void> {
    this.#attached ??= this.call('attach');
    this.#attached.catch((error: unknown) => this.end(toSnapyardError(error)));
    return this.#attached;
  }

  pathOf(name: string): string {
    return join(this.directory, name);
  }

  /** Tells the cache by which name a snapshot was asked for, for `cache ls`. */
  noteName(record: SnapshotRecord, reference: Reference | undefined): void {
    if (reference && 'name' in reference) this.call('noteName', record, formatReference(reference)).catch(() => {});
  }

  /** Removes files that nothing has open, and their pages from the kernel's cache. `prefix` is a snapshot's. */
  async remove(names: readonly string[], prefix?: string): Promise<void> {
    // Either step fails only when the mount has gone, or the kernel never knew the file.
    await this.call('remove', names, prefix).catch(() => {});
    await Promise.allSettled(names.map((name) => unlink(this.pathOf(name))));
  }

  async [Symbol.asyncDispose](): Promise<void> {
    // A process that is still loading would miss a disconnection.
    await this.#started;
    if (this.#server.connected) this.#server.disconnect();
    if ((await this.#exitStatus) !== 0 && this.#attached) unmountDevice(this.directory);
  }
}

export function mountEnded(message: string): SnapyardError {
  return unavailable('mount-ended', message, 'Start again. If it was killed, see whether memory ran out.');
}
