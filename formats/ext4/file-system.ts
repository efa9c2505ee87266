import { badInput } from '../../core/index.js';
import type { FileData } from '../tar/entry.js';
import { extentData } from './extents.js';
import { type LoggedBlocks, loggedIn, readingReplayed, scanJournal } from './journal.js';
import { ReadBudget } from './read-budget.js';
import type { ReadShare } from './read-pool.js';
import type { RegularFile } from './tree.js';
import { explainOverrun, type ReadDisk, unsupportedDisk, Volume } from './volume.js';

/** A disk as a mount would show it, with its journal replayed in memory. */
export class FileSystem {
  private constructor(
    readonly volume: Volume,
    private readonly logged: LoggedBlocks,
    readonly share: ReadShare | undefined,
  ) {}

  /** `name` is what a message calls the disk's owner. */
  static async open(read: ReadDisk, sizeBytes: number, name: string, share?: ReadShare): Promise<FileSystem> {
    const stored = await Volume.find(read, sizeBytes);
    if (!stored) {
      const hint = 'Only ext4 with no partition table can be read. For the raw bytes, use export --disk-file.';
      throw badInput('not-ext4', `The disk of ${name} is not an ext4 file system.`, hint);
    }
    const logged = await scanJournal(stored, new ReadBudget(share).countBytes).catch(explainOverrun);
    if (logged.size === 0) return new FileSystem(stored, logged, share);
    const replayed = await Volume.find(readingReplayed(stored, logged), sizeBytes);
    if (replayed?.blockBytes !== stored.blockBytes) throw unsupportedDisk('its journal damages its superblock');
    return new FileSystem(replayed, logged, share);
  }

  dataOf(file: RegularFile): FileData {
    return extentData(file, this.volume.read, this.volume.blockBytes);
  }

  /** Whether any of these bytes come from the journal, and not from their place on the disk. */
  isReplayed(offset: number, length: number): boolean {
    return this.logged.size > 0 && !loggedIn(this.logged, this.volume.blockBytes, offset, length).next().done;
  }
}
