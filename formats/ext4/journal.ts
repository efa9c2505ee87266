// Recovery from ext4's journal (jbd2), as a mount does it, but without writing. The journal's numbers are big-endian.
import { rawCrc32c } from '../crc32c.js';
import { JOURNAL_MAGIC } from './constants.js';
import { extentAt } from './extents.js';
import { type CountBytes, readExtents } from './inode-reader.js';
import { type ReadDisk, unsupportedDisk, type Volume } from './volume.js';

const HEADER_BYTES = 12;
const UUID_BYTES = 16;
const COMMIT_CHECKSUM_OFFSET = 16;
const BLOCK_TYPES = { descriptor: 1, commit: 2, superblockV1: 3, superblockV2: 4, revocation: 5 };
const FEATURES = { revocation: 0x1, wideNumbers: 0x2, checksumV2: 0x8, checksumV3: 0x10 };
const KNOWN_FEATURES = Object.values(FEATURES).reduce((all, feature) => all | feature);
const TAG_FLAGS = { escaped: 0x1, sameUuid: 0x2, last: 0x8 };
/** Roughly what one remembered block costs in memory. */
const ENTRY_BYTES = 128;

/** Where the journal keeps the newest version of a block. */
interface LoggedBlock {
  block: number;
  /** It began with the journal's magic number, which is stored as zeros. */
  isEscaped: boolean;
}

/** By the number of the block that each stands for. */
export type LoggedBlocks = ReadonlyMap<number, LoggedBlock>;

/** What the journal's features make of its records. */
interface LogLayout {
  tagBytes: number;
  numberBytes: number;
  /** Undefined when its blocks have no checksums. */
  checksumSeed: number | undefined;
}

const damagedJournal = (): Error => unsupportedDisk('its journal is damaged');

function layoutOf(superblock: Buffer): LogLayout {
  const features = superblock.readUInt32BE(4) === BLOCK_TYPES.superblockV2 ? superblock.readUInt32BE(40) : 0;
  if (features & ~KNOWN_FEATURES) throw unsupportedDisk('its journal has fast or asynchronous commits to replay');
  const numberBytes = features & FEATURES.wideNumbers ? 8 : 4;
  const hasChecksums = features & (FEATURES.checksumV2 | FEATURES.checksumV3);
  return {
    numberBytes,
    tagBytes: features & FEATURES.checksumV3 ? 16 : numberBytes + (hasChecksums ? 6 : 4),
    checksumSeed: hasChecksums ? rawCrc32c(~0, superblock.subarray(48, 48 + UUID_BYTES)) : undefined,
  };
}

function passesChecksum(block: Buffer, { checksumSeed }: LogLayout): boolean {
  if (checksumSeed === undefined) return true;
  const at = block.readUInt32BE(4) === BLOCK_TYPES.commit ? COMMIT_CHECKSUM_OFFSET : block.length - 4;
  return rawCrc32c(checksumSeed, Buffer.from(block).fill(0, at, at + 4)) === block.readUInt32BE(at);
}

/** One for each block that follows the descriptor. Every kind of tag has the flags that matter in its eighth byte. */
function* tagsOf(descriptor: Buffer, layout: LogLayout): Generator<{ target: number; isEscaped: boolean }> {
  const end = descriptor.length - (layout.checksumSeed === undefined ? 0 : 4);
  for (let at = HEADER_BYTES; at + layout.tagBytes <= end; ) {
    const flags = descriptor.readUInt8(at + 7);
    const high = layout.numberBytes === 8 ? descriptor.readUInt32BE(at + 8) : 0;
    yield { target: high * 2 ** 32 + descriptor.readUInt32BE(at), isEscaped: (flags & TAG_FLAGS.escaped) !== 0 };
    if (flags & TAG_FLAGS.last) return;
    at += layout.tagBytes + (flags & TAG_FLAGS.sameUuid ? 0 : UUID_BYTES);
  }
}

function* revokedBy(block: Buffer, { numberBytes }: LogLayout): Generator<number> {
  const end = block.readUInt32BE(HEADER_BYTES);
  for (let at = HEADER_BYTES + 4; at + numberBytes <= end; at += numberBytes) {
    yield numberBytes === 8 ? Number(block.readBigUInt64BE(at)) : block.readUInt32BE(at);
  }
}

/** The blocks that committed transactions wrote. It reads only the records that describe them. */
export async function scanJournal(volume: Volume, countBytes: CountBytes): Promise<LoggedBlocks> {
  const logged = new Map<number, LoggedBlock>();
  if (volume.dirtyJournalInode === undefined) return logged;
  if (volume.dirtyJournalInode === 0) throw unsupportedDisk('its journal is on another device');
  const extents = await readExtents(volume, await volume.inodeRecord(volume.dirtyJournalInode), countBytes);
  const diskBlockOf = (position: number): number => {
    const extent = extentAt(extents, position);
    if (!extent || extent.logical > position) throw damagedJournal();
    return extent.start + position - extent.logical;
  };

  const superblock = await volume.block(diskBlockOf(0));
  const isSuperblock = [BLOCK_TYPES.superblockV1, BLOCK_TYPES.superblockV2].includes(superblock.readUInt32BE(4));
  if (superblock.readUInt32BE(0) !== JOURNAL_MAGIC || !isSuperblock) throw damagedJournal();
  const [end, first] = [superblock.readUInt32BE(16), superblock.readUInt32BE(20)];
  let [sequence, position] = [superblock.readUInt32BE(24), superblock.readUInt32BE(28)];
  if (position === 0) return logged;
  if (superblock.readUInt32BE(12) !== volume.blockBytes || position < first || position >= end) throw damagedJournal();
  const layout = layoutOf(superblock);

  // The log is a ring, and a sound one ends before it meets its own start.
  let blocksLeft = Math.min(end - first, volume.blockCount);
  const nextBlock = (): number => {
    if (blocksLeft-- < 0) throw damagedJournal();
    countBytes(ENTRY_BYTES);
    const block = diskBlockOf(position);
    position = position + 1 === end ? first : position + 1;
    return block;
  };
  const written = new Map<number, LoggedBlock>();
  const revoked = new Set<number>();
  for (;;) {
    const block = await volume.block(nextBlock());
    if (block.readUInt32BE(0) !== JOURNAL_MAGIC || block.readUInt32BE(8) !== sequence) return logged;
    if (!passesChecksum(block, layout)) return logged;
    switch (block.readUInt32BE(4)) {
      case BLOCK_TYPES.descriptor:
        for (const { target, isEscaped } of tagsOf(block, layout))
          written.set(target, { block: nextBlock(), isEscaped });
        break;
      case BLOCK_TYPES.revocation:
        for (const target of revokedBy(block, layout)) {
          countBytes(ENTRY_BYTES);
          revoked.add(target);
        }
        break;
      case BLOCK_TYPES.commit:
        // A revocation cancels the writes of its own transaction and of earlier ones.
        for (const [target, copy] of written) logged.set(target, copy);
        for (const target of revoked) logged.delete(target);
        written.clear();
        revoked.clear();
        sequence = (sequence + 1) >>> 0;
        break;
      default:
        return logged;
    }
  }
}

/** The logged blocks that a range of the disk touches. */
export function* loggedIn(
  logged: LoggedBlocks,
  blockBytes: number,
  offset: number,
  length: number,
): Generator<[target: number, copy: LoggedBlock]> {
  for (let target = Math.floor(offset / blockBytes); target * blockBytes < offset + length; target++) {
    const copy = logged.get(target);
    if (copy) yield [target, copy];
  }
}

/** The disk as recovery would leave it. */
export function readingReplayed(volume: Volume, logged: LoggedBlocks): ReadDisk {
  const { read, blockBytes } = volume;
  return async (offset, length) => {
    const copies = [...loggedIn(logged, blockBytes, offset, length)];
    if (copies.length === 0) return read(offset, length);
    const isAllLogged = copies.length === Math.ceil((offset + length) / blockBytes) - Math.floor(offset / blockBytes);
    const bytes = isAllLogged ? Buffer.alloc(length) : Buffer.from(await read(offset, length));
    const replays = copies.map(async ([target, { block, isEscaped }]) => {
      const copy = Buffer.from(await volume.block(block));
      if (isEscaped) copy.writeUInt32BE(JOURNAL_MAGIC, 0);
      const at = target * blockBytes - offset;
      copy.copy(bytes, Math.max(0, at), Math.max(0, -at));
    });
    await Promise.all(replays);
    return bytes;
  };
}
