// Makes, finds and removes devices, through /dev/ublk-control.
import { closeSync, openSync } from 'node:fs';
import { readdir } from 'node:fs/promises';
import { getSystemErrorName } from 'node:util';
import { blake3, errorMessage, ignoring, koffi, type SnapyardError, unavailable } from '../../../core/index.js';
import { ANY_DEVICE, CONTROLS, decodeDevice, encodeControl, encodeDevice, NEEDED_FEATURES } from './protocol.js';
import { processRing } from './ring.js';

/** `data` is read or filled in. A failure is thrown as Node's own are. */
export async function control(
  name: keyof typeof CONTROLS,
  id: number,
  data: Buffer = Buffer.alloc(0),
): Promise<Buffer> {
  const fd = openSync('/dev/ublk-control', 'r+');
  try {
    const payload = encodeControl(id, data.length > 0 ? koffi().address(data) : 0n, data.length, process.pid);
    const command = { fd, operation: CONTROLS[name], payload, mayBlock: true };
    const result = await new Promise<number>((resolve) => processRing().send(command, resolve));
    if (result >= 0) return data;
    const code = getSystemErrorName(result);
    throw Object.assign(new Error(`${code}: ublk ${name}`), { code });
  } finally {
    closeSync(fd);
  }
}

export function noUblk(reason: string, cause?: unknown): SnapyardError {
  const hint = 'It needs root, io_uring and Linux 6.5: run modprobe ublk_drv ublks_max=1024, or leave out --transport.';
  return unavailable('no-ublk', `ublk cannot be used: ${reason}.`, hint, cause);
}

export async function requireUblk(): Promise<void> {
  const features = await control('features', ANY_DEVICE, Buffer.alloc(8)).catch((error: unknown) => {
    throw noUblk(errorMessage(error), error);
  });
  if ((features.readUInt32LE() & NEEDED_FEATURES) !== NEEDED_FEATURES) throw noUblk('the kernel is too old');
}

/** What the devices of a folder carry. A link alone proves nothing, since numbers are given out again. */
export function markOf(folder: string): bigint {
  return blake3(Buffer.from(folder)).readBigUInt64LE();
}

export async function listDevices(folder: string): Promise<number[]> {
  const names = (await ignoring(['ENOENT'], readdir('/sys/class/ublk-char'))) ?? [];
  const ids: number[] = [];
  for (const id of names.map((name) => Number(name.slice('ublkc'.length)))) {
    const found = await ignoring(['ENODEV'], control('describe', id, encodeDevice()));
    if (found && decodeDevice(found).mark === markOf(folder)) ids.push(id);
  }
  return ids;
}

/** For devices that no process serves. Their requests fail, which lets a VMM that was killed go. */
export async function removeLeftDevices(folder: string, except: ReadonlySet<number> = new Set()): Promise<void> {
  const left = (await listDevices(folder)).filter((id) => !except.has(id));
  await Promise.all(left.map((id) => control('delete', id)));
}
