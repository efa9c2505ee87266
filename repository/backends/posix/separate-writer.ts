import { type ChildProcess, fork } from 'node:child_process';
import { once, setMaxListeners } from 'node:events';
import { Caller, entryPoint, unavailable } from '../../../core/index.js';
import type { CallOptions, StagedWrite } from '../backend.js';
import type { FolderWriter } from './folder-writer.process.js';
import { PosixBackend } from './posix-backend.js';

interface Writer {
  child: ChildProcess;
  caller: Caller<FolderWriter>;
}

/**
 * A folder that a child process writes to. The kernel lets no process end while one of its threads waits to write to
 * a frozen file system, and a daemon that cannot end keeps its port and its state folder from the next one.
 */
export class PosixBackendWithWriter extends PosixBackend {
  #writer: Promise<Writer> | undefined;
  #lastId = 0;
  #callCount = 0;

  override put(key: string, bytes: Buffer, options: CallOptions & { expendable?: boolean } = {}): Promise<void> {
    return this.#send(options, (caller, id) => caller.call('put', id, key, bytes, options.expendable));
  }

  override create(key: string, bytes: Buffer, options?: CallOptions): Promise<boolean> {
    return this.#send(options, (caller, id) => caller.call('create', id, key, bytes));
  }

  override replaceCell(
    key: string,
    bytes: Buffer,
    version: string | undefined,
    options?: CallOptions,
  ): Promise<string | undefined> {
    return this.#send(options, (caller, id) => caller.call('replaceCell', id, key, bytes, version));
  }

  override stage(key: string, bytes: Buffer, options?: CallOptions): Promise<StagedWrite> {
    return this.#send(options, (caller, id) => caller.call('stage', id, key, bytes));
  }

  override completeStaged(staged: StagedWrite, options?: CallOptions): Promise<boolean> {
    return this.#send(options, (caller, id) => caller.call('completeStaged', id, staged));
  }

  override abortStaged(staged: StagedWrite, options?: CallOptions): Promise<void> {
    return this.#send(options, (caller, id) => caller.call('abortStaged', id, staged));
  }

  override delete(keys: readonly string[], options?: CallOptions): Promise<void> {
    return this.#send(options, (caller, id) => caller.call('delete', id, keys));
  }

  override nowMs(options?: CallOptions): Promise<number> {
    return this.#send(options, (caller, id) => caller.call('nowMs', id));
  }

  override async [Symbol.asyncDispose](): Promise<void> {
    const [started] = await Promise.allSettled([this.#writer]);
    if (started.status === 'fulfilled' && started.value?.child.connected) started.value.child.disconnect();
  }

  async #send<T>(
    { signal }: CallOptions = {},
    send: (caller: Caller<FolderWriter>, id: number) => Promise<T>,
  ): Promise<T> {
    this.#writer ??= this.#start().catch((error: unknown) => {
      this.#writer = undefined;
      throw this.folder.explain(error);
    });
    const { child, caller } = await this.#writer;
    signal?.throwIfAborted();
    const id = ++this.#lastId;
    // If the writer has ended, the call that is aborted reports that.
    const abort = (): void => void Promise.allSettled([caller.call('abort', id)]);
    if (signal) setMaxListeners(0, signal);
    signal?.addEventListener('abort', abort);
    this.#callCount++;
    child.channel?.ref();
    try {
      return await send(caller, id);
    } catch (error) {
      signal?.throwIfAborted();
      throw error;
    } finally {
      signal?.removeEventListener('abort', abort);
      if (--this.#callCount === 0) child.channel?.unref();
    }
  }

  async #start(): Promise<Writer> {
    const child = fork(entryPoint('folder-writer.process'), [this.location], {
      // It must outlive a terminal's Ctrl-C, and hold none of our pipes if it outlives us.
      detached: true,
      stdio: ['ignore', 'ignore', 'ignore', 'ipc'],
      execArgv: [],
      serialization: 'advanced',
    });
    await once(child, 'spawn');
    const caller = new Caller<FolderWriter>(child);
    child.once('disconnect', () => {
      this.#writer = undefined;
      const message = `The process that writes to ${this.location} has ended.`;
      caller.end(unavailable('writer-ended', message, 'Try again. If it was killed, see whether memory ran out.'));
    });
    child.unref();
    child.channel?.unref();
    return { child, caller };
  }
}
