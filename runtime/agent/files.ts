import type { Connection } from './connection.js';
import { FileContents, type GuestPath } from './file-contents.js';
import { FILE_TYPES, type FileStatus, type GuestUser, readStatus, readUser } from './file-status.js';
import type { ConnectionPool } from './pool.js';
import type { Field } from './wire.js';

const NS_PER_SECOND = 1_000_000_000n;

export interface FileAccess {
  /** `user` or `user:group`, as names or numbers. The default is root. */
  user?: string;
  /** What is made belongs to the user, but permissions are root's. */
  privileged?: boolean;
  signal?: AbortSignal;
}

/** Takes a connection and gives it the user's identity. */
export async function becomeUser(
  pool: ConnectionPool,
  { user = '', privileged = false, signal }: FileAccess,
): Promise<{ connection: Connection; user: GuestUser; release: () => void }> {
  const connection = await pool.take();
  const forgetSignal = connection.closeOnAbort(signal);
  const release = (): void => {
    forgetSignal();
    pool.release(connection);
  };
  try {
    const reply = await connection.call({ name: 'become', fields: [user, privileged], action: `act as "${user}"` });
    return { connection, user: readUser(reply), release };
  } catch (error) {
    release();
    throw error;
  }
}

function timeFields(timeNs: bigint): Field[] {
  const nanoseconds = ((timeNs % NS_PER_SECOND) + NS_PER_SECOND) % NS_PER_SECOND;
  return [(timeNs - nanoseconds) / NS_PER_SECOND, Number(nanoseconds)];
}

/**
 * File calls as one user, over one connection. They run in the order in which they were made, so a caller
 * may make many before it waits for any. Failures are GuestErrors, with codes such as `ENOENT`.
 */
export class GuestFiles extends FileContents implements AsyncDisposable {
  private constructor(
    connection: Connection,
    readonly user: GuestUser,
    private release: (() => void) | undefined,
  ) {
    super(connection);
  }

  static async open(pool: ConnectionPool, access: FileAccess): Promise<GuestFiles> {
    const { connection, user, release } = await becomeUser(pool, access);
    return new GuestFiles(connection, user, release);
  }

  async stat(path: GuestPath): Promise<FileStatus> {
    return readStatus(await this.call('stat', [true, path], 'find', path));
  }

  /** Does not follow a final link, and gives its target. */
  async lstat(path: GuestPath): Promise<FileStatus> {
    return readStatus(await this.call('stat', [false, path], 'find', path));
  }

  async realPath(path: GuestPath): Promise<Buffer> {
    return (await this.call('realPath', [path], 'resolve', path)).rawText();
  }

  async space(path: GuestPath): Promise<{ totalBytes: number; availableBytes: number }> {
    const reply = await this.call('statFileSystem', [path], 'measure', path);
    return { totalBytes: reply.size(), availableBytes: reply.size() };
  }

  /** Gives whether it made the directory. With `parents`, one that exists, or a link to one, is no error. */
  async mkdir(path: GuestPath, options: { mode?: number; parents?: boolean } = {}): Promise<boolean> {
    const fields = [options.mode ?? 0o755, options.parents ?? false, path];
    return (await this.call('makeDirectory', fields, 'make the directory', path)).u32() !== 0;
  }

  async rename(from: GuestPath, to: GuestPath): Promise<void> {
    await this.call('rename', [from, to], 'move', from);
  }

  /** Follows no link, and enters no mount. */
  async remove(path: GuestPath, options: { recursive?: boolean } = {}): Promise<void> {
    await this.call('remove', [options.recursive ?? false, path], 'remove', path);
  }

  async symlink(target: GuestPath, path: GuestPath): Promise<void> {
    await this.call('symlink', [target, path], 'make the link', path);
  }

  async link(existing: GuestPath, path: GuestPath): Promise<void> {
    await this.call('link', [existing, path], 'make the link', path);
  }

  async mknod(path: GuestPath, node: Pick<FileStatus, 'type' | 'mode' | 'device'>): Promise<void> {
    const fields = [FILE_TYPES[node.type] | node.mode, node.device.major, node.device.minor, path];
    await this.call('makeNode', fields, 'make', path);
  }

  /** The only setter that follows a final link. */
  async chmod(path: GuestPath, mode: number): Promise<void> {
    await this.call('setMode', [mode, path], 'set the mode of', path);
  }

  /** The kernel clears setuid bits and capabilities here, so set those afterwards. */
  async chown(path: GuestPath, uid: number, gid: number): Promise<void> {
    await this.call('setOwner', [uid, gid, path], 'set the owner of', path);
  }

  async utimes(path: GuestPath, modifiedNs: bigint, accessedNs: bigint = modifiedNs): Promise<void> {
    await this.call('setTimes', [...timeFields(accessedNs), ...timeFields(modifiedNs), path], 'set the times of', path);
  }

  async xattrs(path: GuestPath): Promise<Map<string, Buffer>> {
    const reply = await this.call('getXattrs', [path], 'read the attributes of', path);
    return new Map(reply.list((fields) => [fields.text(), fields.bytes()] as const));
  }

  async setXattr(path: GuestPath, name: string, value: Buffer): Promise<void> {
    await this.call('setXattr', [path, name, { bytes: value }], `set ${name} on`, path);
  }

  async removeXattr(path: GuestPath, name: string): Promise<void> {
    await this.call('removeXattr', [path, name], `remove ${name} from`, path);
  }

  async [Symbol.asyncDispose](): Promise<void> {
    if (this.release && this.hasOpenHandles) this.connection.close();
    await this.lastClose;
    this.release?.();
    this.release = undefined;
  }
}
