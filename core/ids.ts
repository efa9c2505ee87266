import { realWorld, type World } from './world.js';

const ID_SHAPE = /^[0-9a-f]{8}-[0-9a-f]{4}-[0-9a-f]{4}-[0-9a-f]{4}-[0-9a-f]{12}$/;

/** A UUIDv7 (RFC 9562): 48 bits of time, then random bits. */
export function newSnapshotId(world: World = realWorld): string {
  const bytes = world.randomBytes(16);
  bytes.writeUIntBE(Math.floor(world.nowMs()), 0, 6);
  bytes.writeUInt8((bytes.readUInt8(6) & 0x0f) | 0x70, 6);
  bytes.writeUInt8((bytes.readUInt8(8) & 0x3f) | 0x80, 8);
  return formatUuid(bytes.toString('hex'));
}

/** The first 32 hex digits, grouped as a UUID. */
export function formatUuid(hex: string): string {
  return hex.slice(0, 32).replace(/^(.{8})(.{4})(.{4})(.{4})/, '$1-$2-$3-$4-');
}

export function isSnapshotId(text: string): boolean {
  return ID_SHAPE.test(text);
}

/** 128 random bits as hex, for a name that is never used twice. */
export function newNonce(world: World = realWorld): string {
  return world.randomBytes(16).toString('hex');
}
