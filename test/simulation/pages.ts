import { PAGE_BYTES } from '../../core/index.js';
import { decodeWithBases, framePages, framePieces, type SnapshotRecord } from '../../formats/index.js';
import { fetchSegment, type PartSource, type Repository } from '../../repository/index.js';
import { Dice } from './scheduler.js';

/** A part, as the number of each page's content. 0 is a page of zeros. */
export type Disk = number[];

/** So few that writers keep meeting pages which are stored already, or were. Higher numbers are used once. */
export const PAGE_KINDS = 14;
const PAGES: Buffer[] = [];

/** The kind that differs from this one in a byte, and so makes a good delta against it. */
export const twinOf = (kind: number) =>
  kind > 0 && kind <= PAGE_KINDS ? 1 + ((kind - 1 + PAGE_KINDS / 2) % PAGE_KINDS) : kind;

export function pageOf(kind: number) {
  if (!PAGES[kind]) {
    PAGES[kind] =
      kind > 0 && kind <= PAGE_KINDS
        ? new Dice(Math.min(kind, twinOf(kind))).bytes(PAGE_BYTES)
        : Buffer.alloc(PAGE_BYTES);
    PAGES[kind].writeUInt16LE(kind);
  }
  return PAGES[kind];
}

/** -1 for bytes that nobody wrote. */
export function kindOf(page: Buffer) {
  return pageOf(page.readUInt16LE()).equals(page) ? page.readUInt16LE() : -1;
}

export function diskSource(disk: Disk, changedPages?: number[]): PartSource {
  const pages = changedPages ?? [...disk.keys()];
  return {
    size: disk.length * PAGE_BYTES,
    isDiff: changedPages !== undefined,
    ranges: () => pages.map((page) => ({ offset: page * PAGE_BYTES, length: PAGE_BYTES })),
    read: async (target, offset) => void pageOf(disk[offset / PAGE_BYTES]).copy(target),
  };
}

export async function readDisk(repository: Repository, record: SnapshotRecord): Promise<Disk> {
  const disk = new Array(record.parts.disk.size / PAGE_BYTES).fill(0);
  for (const segment of record.parts.disk.segments) {
    const pieces = [...framePieces((await fetchSegment(repository, segment)).runs)];
    for (const { pack, frame } of new Map(pieces.map((piece) => [`${piece.pack.id}/${piece.frame}`, piece])).values()) {
      await repository.packs.readFrames(pack, [frame], ([fetched]) => {
        const decoded = decodeWithBases(fetched);
        for (const { page, slot, count } of pieces.filter(
          (piece) => piece.pack.id === pack.id && piece.frame === frame,
        )) {
          for (let at = 0; at < count; at++) disk[page + at] = kindOf(framePages(decoded, slot + at));
        }
      });
    }
  }
  return disk;
}
