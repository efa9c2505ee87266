// An NFS client trusts what it has seen of a directory, absent names included, for up to a minute, and the handshake
// needs each side to see the other's files at once. Opening a directory makes the client ask the server about it.
import { constants } from 'node:fs';
import { open, statfs } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { errorCode, ignoring } from '../../../core/index.js';

const NFS_MAGIC = 0x6969;
/** A folder that is local may yet be mounted over. */
const LOCAL_FOR_MS = 1000;
/** The call that follows meets these again, and knows what they mean. */
const UNREACHABLE_CODES = ['ENOTDIR', 'EACCES'];
const STALE_ATTEMPTS = 4;

/**
 * Undefined if the path does not exist. ESTALE comes when another machine has just removed it, but also when the server
 * has lost its export. So only ENOENT counts as absent, or prune would take the repository's names for gone.
 */
export async function unlessAbsent<T>(usePath: () => Promise<T>): Promise<T | undefined> {
  for (let attempt = 1; ; attempt++) {
    try {
      return await ignoring(['ENOENT'], usePath());
    } catch (error) {
      if (errorCode(error) !== 'ESTALE' || attempt === STALE_ATTEMPTS) throw error;
    }
  }
}

export class NfsCaches {
  #isNfs = false;
  #localUntilMs = 0;

  constructor(private readonly root: string) {}

  /** Makes the next lookups in that folder, and on the way to it, show what other machines have done so far. */
  async refresh(folderKey: string): Promise<void> {
    if (!this.#isNfs) {
      if (performance.now() < this.#localUntilMs) return;
      if (!(await isOnNfs(this.root))) {
        this.#localUntilMs = performance.now() + LOCAL_FOR_MS;
        return;
      }
      this.#isNfs = true;
    }
    if (!(await reopen(this.root)) && !(await reopenFromTop(this.root))) return;
    let path = this.root;
    for (const name of folderKey.split('/').filter((name) => name !== '' && name !== '.')) {
      path = join(path, name);
      if (!(await reopen(path))) return;
    }
  }
}

/** A folder that is not there yet counts as its nearest parent. */
async function isOnNfs(path: string): Promise<boolean> {
  const stats = await unlessAbsent(() => ignoring(UNREACHABLE_CODES, statfs(path)));
  return stats ? stats.type === NFS_MAGIC : path !== dirname(path) && isOnNfs(dirname(path));
}

async function reopen(path: string): Promise<boolean> {
  const flags = constants.O_RDONLY | constants.O_DIRECTORY;
  const directory = await unlessAbsent(() => ignoring(UNREACHABLE_CODES, open(path, flags)));
  await directory?.close();
  return directory !== undefined;
}

async function reopenFromTop(path: string): Promise<boolean> {
  if (path !== dirname(path)) await reopenFromTop(dirname(path));
  return reopen(path);
}
