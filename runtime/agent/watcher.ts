import { unavailable } from '../../core/index.js';
import type { Connection } from './connection.js';
import { brokenProtocol } from './errors.js';
import { becomeUser, type FileAccess } from './files.js';
import type { ConnectionPool } from './pool.js';
import { REPLIES } from './protocol.js';
import { FieldReader } from './wire.js';

/** The bits of inotify(7). */
const CHANGE_KINDS = [
  [0x002, 'modified'],
  [0x004, 'attributes'],
  [0x040, 'moved-from'],
  [0x080, 'moved-to'],
  [0x100, 'created'],
  [0x200, 'removed'],
] as const;
const OVERFLOW = 0x4000;

export interface Change {
  kind: (typeof CHANGE_KINDS)[number][1];
  /** Relative to the watched directory. */
  path: string;
}

/** Changes in a guest directory, from when it was opened until it is closed. */
export class Watcher {
  private constructor(private readonly connection: Connection) {}

  static async open(
    pool: ConnectionPool,
    path: string,
    options: FileAccess & { recursive?: boolean },
  ): Promise<Watcher> {
    const { connection, release } = await becomeUser(pool, options);
    const fields = [options.recursive ?? false, path];
    try {
      await connection.call({ name: 'watch', fields, action: `watch ${JSON.stringify(path)}`, takesOver: true });
    } catch (error) {
      release();
      throw error;
    }
    return new Watcher(connection);
  }

  /** Never ends by itself. It throws when the connection does, or when the guest has lost events. */
  async *changes(): AsyncGenerator<Change, void> {
    try {
      for (;;) {
        const { type, payload } = await this.connection.nextEvent();
        if (type !== REPLIES.change) throw brokenProtocol(`a watch sent a frame of type ${type}`);
        const fields = new FieldReader(payload);
        const mask = fields.u32();
        if (mask & OVERFLOW) {
          throw unavailable('watch-overflow', 'The guest lost changes to a watched directory.', 'Watch it again.');
        }
        const path = fields.text();
        for (const [bit, kind] of CHANGE_KINDS) if (mask & bit) yield { kind, path };
      }
    } finally {
      this.close();
    }
  }

  close(): void {
    this.connection.close();
  }
}
