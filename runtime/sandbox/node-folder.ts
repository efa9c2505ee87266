import { randomBytes } from 'node:crypto';
import { renameSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { readdir, readFile, rm } from 'node:fs/promises';
import { join } from 'node:path';
import {
  blake3Hex,
  conflict,
  errorMessage,
  ignoring,
  isKind,
  log,
  makeFolder,
  type Settings,
} from '../../core/index.js';
import { decodeDocument, encodeDocument } from '../../formats/index.js';
import { currentBootId, syncPath } from '../machine/durability.js';
import { lockFolder } from '../machine/folder-lock.js';
import { writeWhole } from '../system/write-whole.js';
import { OwnedList } from './owned-list.js';
import { decodeData, encodeData, NOTE, type Note } from './stored.js';

const UNFINISHED = '.new';

/** A node's identity, and what it has not yet told the repository. One process has it at a time. */
export class NodeFolder implements AsyncDisposable {
  readonly capturesDir: string;
  readonly #notesDir: string;

  private constructor(
    readonly path: string,
    readonly nodeId: string,
    readonly owned: OwnedList,
    private readonly unlock: () => void,
  ) {
    this.capturesDir = join(path, 'captures');
    this.#notesDir = join(path, 'notes');
  }

  /** Each repository has a folder of its own, so that a start with the wrong one discards nothing of another's. */
  static async open(settings: Settings, location: string): Promise<NodeFolder> {
    const path = join(settings.stateDir, 'node', blake3Hex(Buffer.from(location)).slice(0, 16));
    await makeFolder(join(path, 'notes'), 0o700);
    const unlock = lockFolder(path);
    if (!unlock) {
      const hint = 'Stop it, or give this one its own SNAPYARD_HOME.';
      throw conflict('node-in-use', `Another daemon is using ${path}.`, hint);
    }
    try {
      const { id, isNew } = await keptNodeId(join(path, 'id'), settings.nodeId);
      return new NodeFolder(path, id, await OwnedList.open(join(path, 'owned'), isNew), unlock);
    } catch (error) {
      unlock();
      throw error;
    }
  }

  /** Differs for a copy of the folder, and after a boot. While it is the same, the lock shows that no other process has it. */
  get instance(): string {
    const { dev, ino } = statSync(this.path, { bigint: true });
    return `${currentBootId()}/${dev}/${ino}`;
  }

  /** It outlives the process at once. It is not synced yet, which is why it says in which boot it was written. */
  writeNote(id: string, note: Note): void {
    const path = join(this.#notesDir, id);
    try {
      writeFileSync(path + UNFINISHED, encodeDocument(NOTE, { ...note, data: encodeData(note.data) }));
      renameSync(path + UNFINISHED, path);
    } catch (error) {
      rmSync(path + UNFINISHED, { force: true });
      throw error;
    }
  }

  async syncNote(id: string): Promise<void> {
    await ignoring(['ENOENT'], syncPath(join(this.#notesDir, id)));
    await syncPath(this.#notesDir);
  }

  removeNote(id: string): void {
    rmSync(join(this.#notesDir, id), { force: true });
  }

  /** A note that a loss of power has torn is dropped, which leaves the repository's word. */
  async readNotes(): Promise<Map<string, Note>> {
    const notes = new Map<string, Note>();
    for (const id of await readdir(this.#notesDir)) {
      const path = join(this.#notesDir, id);
      try {
        const stored = id.endsWith(UNFINISHED) ? undefined : decodeDocument(NOTE, await readFile(path));
        if (stored) notes.set(id, { ...stored, data: decodeData(id, stored) });
      } catch (error) {
        if (!isKind(error, 'damaged')) throw error;
        log.warn(`${path} is ignored: ${errorMessage(error)}`);
      }
      if (!notes.has(id)) await rm(path);
    }
    return notes;
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await this.owned[Symbol.asyncDispose]().finally(this.unlock);
  }
}

/** An id that was chosen may have been used with another folder. */
async function keptNodeId(path: string, chosen: string | undefined): Promise<{ id: string; isNew: boolean }> {
  const kept = (await ignoring(['ENOENT'], readFile(path, 'utf8')))?.trim();
  if (kept && chosen && kept !== chosen) {
    const hint = 'Leave out --node-id, or drain the node and remove that file.';
    throw conflict('node-renamed', `This node's sandboxes belong to ${kept}, as ${path} says.`, hint);
  }
  const id = kept || chosen || `node-${randomBytes(6).toString('hex')}`;
  if (!kept) await writeWhole(path, `${id}\n`);
  return { id, isNew: !kept && !chosen };
}
