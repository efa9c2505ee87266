import { rmSync, writeFileSync } from 'node:fs';
import { readdir, readFile, rm, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { ignoring, logFailure, makeFolder } from '../../core/index.js';
import { currentBootId, syncPath } from '../machine/durability.js';

const SYNCED = 'synced';

/**
 * The sandboxes whose records may name this node, as empty files, so that its start need not read every record.
 * It is only a hint. A mark beside it says in which boot of the host it is complete, or that it was synced.
 */
export class OwnedList implements AsyncDisposable {
  #hasGap = false;

  private constructor(
    private readonly folder: string,
    readonly ids: Set<string>,
    public isComplete: boolean,
  ) {}

  static async open(folder: string, isNewNode: boolean): Promise<OwnedList> {
    await makeFolder(folder, 0o700);
    const mark = await ignoring(['ENOENT'], readFile(markOf(folder), 'latin1'));
    const list = new OwnedList(folder, new Set(await readdir(folder)), false);
    await rm(markOf(folder), { force: true });
    // From now on it changes with no sync, so a loss of power must not bring that mark back.
    if (mark === SYNCED) await syncPath(join(folder, '..'));
    if (isNewNode || mark === SYNCED || mark === currentBootId()) await list.markComplete();
    return list;
  }

  async markComplete(): Promise<void> {
    this.isComplete = true;
    await this.#mark(currentBootId());
  }

  /** Call it before a write that may make the sandbox this node's. */
  add(id: string): void {
    if (this.ids.has(id)) return;
    try {
      writeFileSync(join(this.folder, id), '');
      this.ids.add(id);
    } catch {
      this.#hasGap = true;
      rmSync(markOf(this.folder), { force: true });
    }
  }

  delete(id: string): void {
    if (this.ids.delete(id)) rmSync(join(this.folder, id), { force: true });
  }

  async [Symbol.asyncDispose](): Promise<void> {
    if (this.isComplete) await syncPath(this.folder).then(() => this.#mark(SYNCED), logUnmarked);
  }

  async #mark(text: string): Promise<void> {
    if (!this.#hasGap) await writeFile(markOf(this.folder), text).catch(logUnmarked);
  }
}

const markOf = (folder: string): string => `${folder}.complete`;
const logUnmarked = logFailure('The next start will read every sandbox record', 'debug');
