import { readdirSync, readlinkSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { errorCode, errorMessage, logFailure, MiB, retry } from '../../../core/index.js';
import type { ServedFile, ServedFiles } from '../../block/served-files.js';
import { control, markOf, noUblk, removeLeftDevices } from './control.js';
import { ANY_DEVICE, decodeDevice, encodeDevice, encodeParameters } from './protocol.js';
import { Queue } from './queue.js';

const BLOCK_PATH = '/dev/ublkb';
/** What the kernel may hold of one VMM's writes. A capture has to wait for them. */
const MAX_BUFFERED_BYTES = 16 * MiB;
const RECOVERY_PAUSE_MS = 10;

interface Device {
  id: number;
  queue?: Queue;
  isAbandoned?: boolean;
  /** Never rejects. */
  ready: Promise<unknown>;
}

/** A block device for each VM, with a link to it in a folder. The links tell the next process which to take over. */
export class UblkDevices implements AsyncDisposable {
  readonly #byName = new Map<string, Device>();
  /** Until then a new device could be taken for one that a dead process left half made. */
  readonly #cleared: Promise<unknown>;

  constructor(
    private readonly folder: string,
    files: ServedFiles,
  ) {
    for (const name of readdirSync(folder)) {
      const [file, link] = [files.named(name), join(folder, name)];
      if (file) this.#takeOver(Number(readlinkSync(link).slice(BLOCK_PATH.length)), file);
      else rmSync(link);
    }
    const kept = new Set([...this.#byName.values()].map(({ id }) => id));
    this.#cleared = removeLeftDevices(folder, kept).catch(logFailure('A ublk device is left behind'));
  }

  async add(file: ServedFile): Promise<void> {
    await this.#cleared;
    const added = await control('add', ANY_DEVICE, encodeDevice(markOf(this.folder))).catch((error: unknown) => {
      throw noUblk(errorCode(error) === 'EACCES' ? 'the kernel allows no more devices' : errorMessage(error), error);
    });
    const { id } = decodeDevice(added);
    const start = async (): Promise<void> => {
      await control('setParameters', id, encodeParameters(file.size));
      serve(device, file);
      await control('start', id);
      limitBuffering(id);
      symlinkSync(BLOCK_PATH + id, join(this.folder, file.name));
    };
    const starting = start();
    const device: Device = { id, ready: starting.catch(() => {}) };
    this.#byName.set(file.name, device);
    await starting;
  }

  abandon(name: string): void {
    const device = this.#byName.get(name);
    if (!device) return;
    device.isAbandoned = true;
    device.queue?.abandon();
  }

  async remove(name: string): Promise<void> {
    const device = this.#byName.get(name);
    if (!device) return;
    this.abandon(name);
    this.#byName.delete(name);
    rmSync(join(this.folder, name), { force: true });
    await device.ready;
    await control('stop', device.id);
    await device.queue?.ended;
    await control('delete', device.id);
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await Promise.all([...this.#byName.keys()].map((name) => this.remove(name)));
  }

  /** The kernel then sends again whatever the dead process had not answered. */
  #takeOver(id: number, file: ServedFile): void {
    const onFailure = (error: unknown): number => {
      // The kernel has yet to see that the last process has gone.
      if (errorCode(error) === 'EBUSY') return RECOVERY_PAUSE_MS;
      throw error;
    };
    const recover = async (): Promise<void> => {
      await retry(() => control('beginRecovery', id), { firstPauseMs: 0, onFailure });
      serve(device, file);
      await control('endRecovery', id);
    };
    const device: Device = { id, ready: recover().catch(logFailure(`${BLOCK_PATH}${id} could not be taken over`)) };
    this.#byName.set(file.name, device);
  }
}

function serve(device: Device, file: ServedFile): void {
  device.queue = new Queue(device.id, file);
  if (device.isAbandoned) device.queue.abandon();
}

function limitBuffering(id: number): void {
  try {
    writeFileSync(`/sys/block/ublkb${id}/bdi/max_bytes`, String(MAX_BUFFERED_BYTES));
    writeFileSync(`/sys/block/ublkb${id}/bdi/strict_limit`, '1');
  } catch (error) {
    logFailure('The writes that the kernel buffers were not limited', 'debug')(error);
  }
}
