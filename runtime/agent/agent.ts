import type { Socket } from 'node:net';
import { type ByteRange, badInput, formatSize, MiB, parseInteger, shortened } from '../../core/index.js';
import { type Command, commandFields, readCommand } from './command.js';
import type { Request } from './connection.js';
import { brokenProtocol, CommandNotStarted, GuestError } from './errors.js';
import { type GuestUser, readUser } from './file-status.js';
import { type FileAccess, GuestFiles } from './files.js';
import { type Exit, GuestProcess, ProcessControl } from './guest-process.js';
import { type GuestMetrics, readMetrics } from './metrics.js';
import { dropColdCache } from './page-cache.js';
import type { ConnectionPool } from './pool.js';
import { Watcher } from './watcher.js';
import { FieldReader } from './wire.js';

/** Bounds what `run` and `listProcesses` hold in memory. */
const MAX_COLLECTED_BYTES = 32 * MiB;
/** What a piece of output or an argument costs besides its bytes, so that a flood of empty ones ends too. */
const PIECE_BYTES = 64;
const FLUSH_TIMEOUT_MS = 1_800_000;

export interface RunningCommand extends Command {
  pid: number;
}

/** `source` is bound over the target. Without one, it is a tmpfs with those `options`. */
export interface MountOptions {
  source?: string;
  options?: string;
}

/** The host's side of one guest's agent, from `connectAgent` until the guest is next paused. */
export class Agent implements AsyncDisposable {
  constructor(
    private readonly pool: ConnectionPool,
    readonly protocolVersion: number,
  ) {}

  /** Aborting `signal` detaches from the process, and does not end it. */
  async spawn(command: Command, signal?: AbortSignal): Promise<GuestProcess> {
    const action = `run ${JSON.stringify(command.argv[0])}`;
    try {
      return await this.#watchProcess({ name: 'spawn', fields: commandFields(command), action }, signal);
    } catch (error) {
      if (!(error instanceof GuestError)) throw error;
      const failed = {
        directory: `enter the working directory ${JSON.stringify(command.cwd)}`,
        user: `${action} as ${JSON.stringify(command.user)}`,
        group: `${action} as ${JSON.stringify(command.user)}`,
        exec: action,
        call: action,
      };
      throw new CommandNotStarted(error.code, error.reason, error.step, failed[error.step]);
    }
  }

  /** Watches a process from now on. One that ended within the last minute still gives its exit. */
  attach(pid: number, signal?: AbortSignal): Promise<GuestProcess> {
    return this.#watchProcess({ name: 'attach', fields: [pid], action: `attach to process ${pid}` }, signal);
  }

  async #watchProcess(request: Request, signal?: AbortSignal): Promise<GuestProcess> {
    const { connection, reply } = await this.pool.takeOver(request, signal);
    try {
      return new GuestProcess(this.pool, connection, reply);
    } catch (error) {
      connection.close();
      throw error;
    }
  }

  /** Runs a command with little output to its end. A terminal's output counts as stdout. */
  async run(command: Command, signal?: AbortSignal): Promise<Exit & { stdout: string; stderr: string }> {
    const stdout: Buffer[] = [];
    const stderr: Buffer[] = [];
    let collectedBytes = 0;
    const exit = await (await this.spawn(command, signal)).wait(({ stream, data }) => {
      collectedBytes += data.length + PIECE_BYTES;
      if (collectedBytes > MAX_COLLECTED_BYTES) {
        const message = `${command.argv[0]} wrote more than ${formatSize(MAX_COLLECTED_BYTES)}.`;
        throw badInput('output-too-large', message, 'Send its output to a file.');
      }
      (stream === 'stderr' ? stderr : stdout).push(data);
    });
    return { ...exit, stdout: Buffer.concat(stdout).toString(), stderr: Buffer.concat(stderr).toString() };
  }

  process(pid: number): ProcessControl {
    return new ProcessControl(this.pool, pid);
  }

  /** The running processes that `spawn` started, by rising pid. */
  async listProcesses(): Promise<RunningCommand[]> {
    const running: RunningCommand[] = [];
    for (let listedBytes = 0; listedBytes <= MAX_COLLECTED_BYTES; ) {
      const fields = [running.at(-1)?.pid ?? 0];
      const page = await this.pool.call({ name: 'listProcesses', fields, action: 'list processes' });
      if (page.isAtEnd) return running;
      while (!page.isAtEnd) {
        const [pid, request] = [page.u32(), page.bytes()];
        if (pid <= (running.at(-1)?.pid ?? 0)) throw brokenProtocol('processes are listed out of order');
        const command = readCommand(new FieldReader(request));
        running.push({ pid, ...command });
        listedBytes +=
          request.length + 1024 + PIECE_BYTES * (command.argv.length + Object.keys(command.env ?? {}).length);
        if (listedBytes > MAX_COLLECTED_BYTES) break;
      }
    }
    throw brokenProtocol(`the list of processes is over ${formatSize(MAX_COLLECTED_BYTES)}`);
  }

  async lookUpUser(user: string): Promise<GuestUser> {
    return readUser(await this.pool.call({ name: 'lookUpUser', fields: [user], action: `look up "${user}"` }));
  }

  files(access: FileAccess = {}): Promise<GuestFiles> {
    return GuestFiles.open(this.pool, access);
  }

  watch(path: string, options: FileAccess & { recursive?: boolean } = {}): Promise<Watcher> {
    return Watcher.open(this.pool, path, options);
  }

  /** A socket to a TCP port of the guest, also one on its loopback. Fails with `ECONNREFUSED` if nothing listens. */
  async tunnel(port: number, signal?: AbortSignal): Promise<Socket> {
    const fields = [parseInteger(String(port), 1, 0xffff)];
    const { connection } = await this.pool.takeOver({ name: 'tunnel', fields, action: `reach port ${port}` }, signal);
    return connection.intoSocket();
  }

  async metrics(): Promise<GuestMetrics> {
    await using files = await this.files();
    return await readMetrics(files);
  }

  /** Has the guest free its cold page cache, which its balloon then hands back to the host. */
  async dropColdCache(isIdle: boolean): Promise<void> {
    await using files = await this.files();
    await dropColdCache(files, isIdle);
  }

  /** Writes the root file system's dirty pages to the disk. */
  async sync(signal?: AbortSignal): Promise<void> {
    await this.pool.call({ name: 'sync', action: 'sync the disk', timeoutMs: FLUSH_TIMEOUT_MS }, signal);
  }

  /**
   * Leaves a clean disk that holds nothing of the agent's: kills every process, removes the mounts and the mount
   * points that were made for them, and remounts the root read-only. Files can still be read.
   */
  async quiesce(signal?: AbortSignal): Promise<void> {
    await this.pool.call({ name: 'quiesce', action: 'make the disk read-only', timeoutMs: FLUSH_TIMEOUT_MS }, signal);
  }

  /** Undoes `quiesce`. With `bare` nothing is mounted over the tree, so file calls see and change exactly the disk. */
  async reopen(options: { bare?: boolean; signal?: AbortSignal } = {}): Promise<void> {
    await this.pool.call(
      { name: 'reopen', fields: [options.bare ?? false], action: 'make the disk writable' },
      options.signal,
    );
  }

  async mount(target: Buffer, { source = '', options = '' }: MountOptions): Promise<void> {
    await this.pool.call({ name: 'mount', fields: [source, target, options], action: `mount on ${target}` });
  }

  /** Changes only that mount, and not the file system under it. */
  async remount(target: Buffer, readOnly: boolean): Promise<void> {
    await this.pool.call({ name: 'remount', fields: [readOnly, target], action: `remount ${target}` });
  }

  async unmount(target: Buffer): Promise<void> {
    await this.pool.call({ name: 'unmount', fields: [target], action: `unmount ${target}` });
  }

  /** Makes a program of the image process 1. It has to come before any command. */
  async startInit(path: string, signal?: AbortSignal): Promise<void> {
    const action = `run the init ${JSON.stringify(shortened(path))}`;
    await this.pool.call({ name: 'startInit', fields: [path], action }, signal).catch((error: unknown) => {
      if (!(error instanceof GuestError)) throw error;
      throw badInput('bad-init', error.message, 'Name a program that the image has, such as /sbin/init.');
    });
  }

  /** Stretches of the root's disk, in or about those spans, each of which was free at some time during the call. */
  async listFreeSpace(spans: readonly ByteRange[], signal?: AbortSignal): Promise<ByteRange[]> {
    const fields = [spans.length, ...spans.flatMap(({ offset, length }) => [BigInt(offset), BigInt(length)])];
    const reply = await this.pool.call({ name: 'listFreeSpace', fields, action: 'list free space' }, signal);
    return reply.list(() => ({ offset: reply.size(), length: reply.size() }));
  }

  /** Aborts when `close` is called. */
  get closed(): AbortSignal {
    return this.pool.closed;
  }

  /** Ends every connection, tunnels included. What waits on one fails with `agent-disconnected`; processes live on. */
  close(): void {
    this.pool.close();
  }

  async [Symbol.asyncDispose](): Promise<void> {
    this.close();
  }
}
