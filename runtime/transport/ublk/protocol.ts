// The commands and structures of <linux/ublk_cmd.h>.
import { KiB } from '../../../core/index.js';

const [READS, READS_AND_WRITES] = [2, 3];
const encode = (direction: number, number: number, bytes: number): number =>
  ((direction << 30) | (bytes << 16) | ('u'.charCodeAt(0) << 8) | number) >>> 0;

const [CONTROL_BYTES, IO_COMMAND_BYTES] = [32, 16];
export const CONTROLS = {
  describe: encode(READS, 0x02, CONTROL_BYTES),
  add: encode(READS_AND_WRITES, 0x04, CONTROL_BYTES),
  delete: encode(READS_AND_WRITES, 0x05, CONTROL_BYTES),
  start: encode(READS_AND_WRITES, 0x06, CONTROL_BYTES),
  stop: encode(READS_AND_WRITES, 0x07, CONTROL_BYTES),
  setParameters: encode(READS_AND_WRITES, 0x08, CONTROL_BYTES),
  beginRecovery: encode(READS_AND_WRITES, 0x10, CONTROL_BYTES),
  endRecovery: encode(READS_AND_WRITES, 0x11, CONTROL_BYTES),
  features: encode(READS, 0x13, CONTROL_BYTES),
};
export const FETCH = encode(READS_AND_WRITES, 0x20, IO_COMMAND_BYTES);
export const COMMIT_AND_FETCH = encode(READS_AND_WRITES, 0x21, IO_COMMAND_BYTES);

const [USER_RECOVERY, REISSUE, IOCTL_ENCODING, USER_COPY, NO_PARTITION_SCAN] = [
  1 << 3,
  1 << 4,
  1 << 6,
  1 << 7,
  1 << 18,
];
/** Linux 6.5 has them all. */
export const NEEDED_FEATURES = USER_RECOVERY | REISSUE | IOCTL_ENCODING | USER_COPY;

export const ANY_DEVICE = 0xffff_ffff;
/** More than a VMM has under way. The kernel is slow to notice that a process has died if that had taken them all. */
export const QUEUE_DEPTH = 160;
export const REQUEST_BYTES = 24;
export const OPERATIONS = { read: 0, write: 1 };
const SECTOR_BYTES = 512;
const MAX_TRANSFER_BYTES = 512 * KiB;

export function encodeControl(id: number, address: bigint, length: number, value: number): Buffer {
  const command = Buffer.alloc(CONTROL_BYTES);
  command.writeUInt32LE(id, 0);
  command.writeUInt16LE(0xffff, 4);
  command.writeUInt16LE(length, 6);
  command.writeBigUInt64LE(address, 8);
  command.writeUInt32LE(value, 16);
  return command;
}

/** `mark` is ours to choose, and tells whose the device is. A kernel passes over a flag that it does not know. */
export function encodeDevice(mark = 0n): Buffer {
  const device = Buffer.alloc(64);
  device.writeUInt16LE(1, 0);
  device.writeUInt16LE(QUEUE_DEPTH, 2);
  device.writeUInt32LE(MAX_TRANSFER_BYTES, 8);
  device.writeUInt32LE(ANY_DEVICE, 12);
  device.writeUInt32LE(NEEDED_FEATURES | NO_PARTITION_SCAN, 24);
  device.writeBigUInt64LE(mark, 32);
  return device;
}

export function decodeDevice(device: Buffer): { id: number; mark: bigint } {
  return { id: device.readUInt32LE(12), mark: device.readBigUInt64LE(32) };
}

/** It has no write cache to flush, and takes no discard. */
export function encodeParameters(sizeBytes: number): Buffer {
  const parameters = Buffer.alloc(40);
  parameters.writeUInt32LE(parameters.length, 0);
  parameters.writeUInt32LE(1, 4);
  // The powers of two of the logical and physical block, and of the best and the least request.
  parameters.set([9, 12, 12, 12], 12);
  parameters.writeUInt32LE(MAX_TRANSFER_BYTES / SECTOR_BYTES, 16);
  parameters.writeBigUInt64LE(BigInt(sizeBytes / SECTOR_BYTES), 24);
  return parameters;
}

export function encodeIoCommand(tag: number, result: number): Buffer {
  const command = Buffer.alloc(IO_COMMAND_BYTES);
  command.writeUInt16LE(tag, 2);
  command.writeInt32LE(result, 4);
  return command;
}

export function decodeRequest(requests: Buffer, tag: number): { operation: number; offset: number; length: number } {
  const at = tag * REQUEST_BYTES;
  return {
    operation: requests.readUInt8(at),
    length: requests.readUInt32LE(at + 4) * SECTOR_BYTES,
    offset: Number(requests.readBigUInt64LE(at + 8)) * SECTOR_BYTES,
  };
}

/** Where a request's bytes are read or written, in the device's character file. */
export function dataPosition(tag: number): number {
  return 0x8000_0000 + tag * 2 ** 25;
}
