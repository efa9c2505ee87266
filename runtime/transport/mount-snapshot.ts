import { readdir } from 'node:fs/promises';
import { resolve } from 'node:path';
import { type NodeStorage, storeHotSet } from '../../cache/index.js';
import { badInput, Cleanup, errorCode, KiB, notFound, type Reference, unavailable } from '../../core/index.js';
import type { SnapshotRecord } from '../../formats/index.js';
import { Lease } from '../../repository/index.js';
import type { ForeignDisk } from '../block/foreign-disk.js';
import { unmountDevice } from './fuse/device.js';
import { Mount } from './mount.js';

const READ_AHEAD_BYTES = 128 * KiB;

export type MountSource = { record: SnapshotRecord; reference?: Reference } | { foreign: ForeignDisk };

export interface MountRequest {
  directory: string;
  /** Notes each page that is read, and turns off the kernel's read-ahead so that those are only what was asked for. */
  recordsTouches?: boolean;
  allowsOthers?: boolean;
}

export interface MountedSnapshot extends AsyncDisposable {
  directory: string;
  files: string[];
  /** Resolves when somebody else unmounts it, and rejects when no process can serve it. */
  unmounted(): Promise<void>;
  /** Stores what was read as the hot set, unless that is nothing. Gives the number of pages. */
  storeHotSet(): Promise<number>;
}

/** Shows a snapshot's parts, or a foreign disk, as read-only files in an empty folder. */
export async function mountSnapshot(
  storage: NodeStorage,
  source: MountSource,
  { recordsTouches = false, allowsOthers = false, ...request }: MountRequest,
): Promise<MountedSnapshot> {
  const directory = resolve(request.directory);
  await checkMountPoint(directory);
  await using cleanup = new Cleanup();
  const readAheadBytes = recordsTouches ? 0 : READ_AHEAD_BYTES;
  const mount = cleanup.use(
    new Mount(storage.settings, { directory, allowsOthers, readAheadBytes, waitsOutOutages: false }),
  );
  const files = 'foreign' in source ? ['disk'] : Object.keys(source.record.parts);
  if ('foreign' in source) {
    await mount.serveForeign('disk', source.foreign);
  } else {
    cleanup.use(new Lease(storage.repository, source.record, 'mount'));
    await mount.serveSnapshot('', source.record, recordsTouches);
    mount.noteName(source.record, source.reference);
  }
  // Last, so that whoever sees the mount also finds its files.
  const attached = mount.attach();
  const loadHotPages = async (part: string): Promise<void> => {
    const [ranges] = await Promise.all([mount.call('loadHotSet', '', part), attached]);
    // The kernel reads ahead of each page that it lacks, into pages that no hot set holds. A recording has that off.
    if (!recordsTouches) await mount.preload(part, ranges);
  };
  await Promise.all([
    attached,
    ...files.map((part) => loadHotPages(part).catch(mount.logUnlessEnded('The hot set was not loaded'))),
    mount.call('loadWorkingSets', ''),
  ]);

  const owned = cleanup.move();
  return {
    directory,
    files,
    async unmounted(): Promise<void> {
      const failure = await mount.lost;
      if (failure) throw failure;
    },
    async storeHotSet(): Promise<number> {
      if ('foreign' in source) return 0;
      const touches = await mount.call('touches', '');
      if (touches.length === 0) return 0;
      await storeHotSet(await storage.cache(), source.record, touches);
      return touches.reduce((pages, { count }) => pages + count, 0);
    },
    [Symbol.asyncDispose]: () => owned[Symbol.asyncDispose](),
  };
}

async function checkMountPoint(directory: string): Promise<void> {
  if (process.platform !== 'linux') {
    throw unavailable('no-fuse', 'Mounting needs Linux.', 'Use snapyard cat or snapyard export here.');
  }
  let entries: string[];
  try {
    entries = await readdir(directory);
  } catch (error) {
    const code = errorCode(error);
    if (code === 'ENOENT') throw notFound('folder-not-found', `There is no folder ${directory}.`, 'Make it first.');
    if (code === 'ENOTDIR') throw badInput('bad-mount-point', `${directory} is not a folder.`, 'Give an empty folder.');
    if (code !== 'ENOTCONN') throw error;
    // The server of an earlier mount was killed.
    unmountDevice(directory);
    entries = await readdir(directory);
  }
  if (entries.length > 0) {
    throw badInput(
      'bad-mount-point',
      `${directory} is not empty.`,
      'Give an empty folder: a mount would hide its files.',
    );
  }
}
