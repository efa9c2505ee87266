import { closeSync } from 'node:fs';
import { open, unlink } from 'node:fs/promises';
import { join } from 'node:path';
import { setImmediate as nextTurn } from 'node:timers/promises';
import {
  type ByteRange,
  damaged,
  entryPoint,
  ignoring,
  KiB,
  MiB,
  type Settings,
  systemCall,
} from '../../core/index.js';
import { BlockClient } from '../block/client.js';
import type { ServingProgram } from '../block/serving-process.js';
import { backgroundCall } from '../system/background-call.js';
import { createMemoryFile } from '../system/memory-file.js';
import { inBatches } from '../system/write-ranges.js';
import { mountDevice, unmountDevice } from './fuse/device.js';
import type { MountOptions } from './serve-mount.js';
import { removeLeftDevices } from './ublk/control.js';

const FADVISE = 'int posix_fadvise(int, int64_t, int64_t, int)';
type Advice = [fd: number, offset: number, length: number, advice: number];
const [fadvise, fadviseInPool] = [systemCall<Advice>(FADVISE), backgroundCall<Advice>(FADVISE)];
const [POSIX_FADV_WILLNEED, POSIX_FADV_DONTNEED] = [3, 4];
/** Bounds how long the event loop is held. */
const BYTES_PER_TURN = MiB;
/** On a FUSE file, all but the newest kernels drop the rest of longer advice without a word. */
const ALWAYS_HEEDED_BYTES = 128 * KiB;

/** Advice that covers a range on any kernel. One that heeds all of the first makes one read of it, and finds the rest cached. */
export function* adviceFor({ offset, length }: ByteRange): Generator<ByteRange> {
  for (let done = 0; done < length; done += ALWAYS_HEEDED_BYTES) yield { offset: offset + done, length: length - done };
}

/** The owner holds the device, so the mount lives on while no process serves it. */
function mountFor({ directory, allowsOthers }: MountOptions): ServingProgram {
  const descriptors = [mountDevice(directory, allowsOthers)];
  try {
    for (const name of ['large-requests', 'small-requests']) descriptors.push(createMemoryFile(name).fd);
    return { path: entryPoint('mount.process'), descriptors };
  } catch (error) {
    descriptors.forEach(closeSync);
    unmountDevice(directory);
    throw error;
  }
}

/** A FUSE mount and any ublk devices beside it, as their owner sees them. Whoever uses it waits until `attach`. */
export class Mount extends BlockClient {
  readonly buffersWrites: boolean;
  readonly #ublkFolder: string | undefined;
  /** By device. The kernel tells of a failure only once. */
  readonly #lostWrites = new Map<string, unknown>();

  constructor(settings: Settings, options: MountOptions) {
    super(mountFor(options), options.directory, settings, options);
    this.#ublkFolder = options.ublkFolder;
    this.buffersWrites = options.ublkFolder !== undefined;
  }

  pathOf(name: string): string {
    return join(this.directory, name);
  }

  devicePathOf(name: string): string {
    return join(this.#ublkFolder ?? this.directory, name);
  }

  async dropCached(device: string): Promise<void> {
    await using file = await open(this.devicePathOf(device), 'r');
    await fadviseInPool(file.fd, 0, 0, POSIX_FADV_DONTNEED);
  }

  async preload(name: string, ranges: readonly ByteRange[], signal?: AbortSignal): Promise<void> {
    if (ranges.length === 0) return;
    await using file = await open(this.pathOf(name), 'r');
    for (const batch of inBatches(ranges, BYTES_PER_TURN)) {
      if (signal?.aborted) return;
      for (const range of batch) {
        for (const { offset, length } of adviceFor(range)) fadvise(file.fd, offset, length, POSIX_FADV_WILLNEED);
      }
      await nextTurn();
    }
  }

  protected async flush(device: string): Promise<void> {
    if (!this.buffersWrites) return;
    await using file = await open(this.devicePathOf(device), 'r');
    await file.sync().catch((error: unknown) => this.#lostWrites.set(device, error));
    if (!this.#lostWrites.has(device)) return;
    const message = 'A write that the guest was told had succeeded has failed, so its disk cannot be captured.';
    throw damaged(
      'write-lost',
      message,
      "See the log and the host's disk, and start from its last checkpoint.",
      this.#lostWrites.get(device),
    );
  }

  protected async forget(name: string): Promise<void> {
    this.#lostWrites.delete(name);
    // The kernel may never have known the file.
    await ignoring(['ENOENT', 'ESTALE'], unlink(this.pathOf(name)));
  }

  protected async detach(): Promise<void> {
    unmountDevice(this.directory);
    if (this.#ublkFolder !== undefined) await removeLeftDevices(this.#ublkFolder);
  }
}
