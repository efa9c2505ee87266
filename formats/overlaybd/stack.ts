import { type ByteRange, forEachConcurrent, joinRange, mapConcurrent, present } from '../../core/index.js';
import type { ByteSource, ReadOptions } from './byte-source.js';
import { unsupportedLayer } from './errors.js';
import type { OverlaybdLayer } from './layer-reader.js';
import type { Extent } from './lsmt-index.js';

const READS_AT_ONCE = 8;
/** Indexes stay in memory, and compress so well that a small image could hold any number of entries. */
const MAX_STACK_ENTRIES = 4_000_000;

interface StackedExtent extends Extent {
  lsmt: ByteSource;
}

const endOf = (range: ByteRange): number => range.offset + range.length;

function cut(extent: StackedExtent, start: number, end: number): StackedExtent {
  if (start === extent.offset && end === endOf(extent)) return extent;
  return { ...extent, offset: start, length: end - start, position: extent.position + start - extent.offset };
}

/** All of `upper`, with its gaps filled from `lower`. */
function overlay(lower: readonly StackedExtent[], upper: readonly StackedExtent[]): StackedExtent[] {
  const merged: StackedExtent[] = [];
  let next = 0;
  const fillGap = (start: number, end: number): void => {
    for (let extent = lower[next]; extent !== undefined && extent.offset < end; extent = lower[++next]) {
      const [from, to] = [Math.max(start, extent.offset), Math.min(end, endOf(extent))];
      if (from < to) merged.push(cut(extent, from, to));
      if (endOf(extent) > end) return;
    }
  };
  let coveredTo = 0;
  for (const extent of upper) {
    fillGap(coveredTo, extent.offset);
    merged.push(extent);
    coveredTo = endOf(extent);
  }
  fillGap(coveredTo, Number.POSITIVE_INFINITY);
  return merged;
}

// By halves, so that an extent is copied log(layers) times and not once for each layer above it.
function merge(layers: readonly OverlaybdLayer[]): StackedExtent[] {
  if (layers.length <= 1) return layers.flatMap(({ extents, lsmt }) => extents.map((extent) => ({ ...extent, lsmt })));
  const half = layers.length >> 1;
  return overlay(merge(layers.slice(0, half)), merge(layers.slice(half)));
}

/** The disk that layers make together. For each sector the highest layer that mentions it wins. */
export class OverlaybdStack implements ByteSource {
  readonly size: number;
  readonly #extents: StackedExtent[];

  private constructor(layers: readonly OverlaybdLayer[]) {
    const size = layers.findLast((layer) => layer.diskBytes > 0)?.diskBytes;
    if (size === undefined) throw unsupportedLayer('no layer gives the size of the disk');
    this.size = size;
    this.#extents = merge(layers)
      .filter((extent) => !extent.isZeroed && extent.offset < size)
      .map((extent) => cut(extent, extent.offset, Math.min(size, endOf(extent))));
  }

  /** The bottom layer comes first, and is opened first. */
  static async open<Blob>(
    blobs: readonly Blob[],
    openedAtOnce: number,
    openLayer: (blob: Blob) => Promise<OverlaybdLayer>,
  ): Promise<OverlaybdStack> {
    let entryCount = 0;
    const layers = await mapConcurrent(blobs, openedAtOnce, async (blob) => {
      const layer = await openLayer(blob);
      entryCount += layer.extents.length;
      if (entryCount > MAX_STACK_ENTRIES)
        throw unsupportedLayer(`its layers have over ${MAX_STACK_ENTRIES} index entries`);
      return layer;
    });
    return new OverlaybdStack(layers);
  }

  /** The ranges that some layer stores, in order. All the rest is zeros. */
  dataRanges(): ByteRange[] {
    const ranges: ByteRange[] = [];
    for (const { offset, length } of this.#extents) joinRange(ranges, offset, length);
    return ranges;
  }

  async read(offset: number, length: number, options?: ReadOptions): Promise<Buffer> {
    const bytes = Buffer.alloc(length);
    await forEachConcurrent(this.#runsWithin(offset, offset + length), READS_AT_ONCE, async (run) => {
      const [{ lsmt, position: start }, last] = [present(run[0]), present(run.at(-1))];
      const stored = await lsmt.read(start, last.position + last.length - start, options);
      for (const piece of run) {
        stored.copy(bytes, piece.offset - offset, piece.position - start, piece.position - start + piece.length);
      }
    });
    return bytes;
  }

  /** Pieces that lie side by side in one layer's file are one run, and cost one read, whatever gaps the disk has. */
  #runsWithin(start: number, end: number): StackedExtent[][] {
    const runs: StackedExtent[][] = [];
    const openRuns = new Map<ByteSource, StackedExtent[]>();
    for (let index = this.#firstEndingAfter(start); start < end; index++) {
      const extent = this.#extents[index];
      if (extent === undefined || extent.offset >= end) break;
      const piece = cut(extent, Math.max(start, extent.offset), Math.min(end, endOf(extent)));
      let run = openRuns.get(piece.lsmt);
      const last = run?.at(-1);
      if (!run || !last || last.position + last.length !== piece.position) {
        run = [];
        runs.push(run);
        openRuns.set(piece.lsmt, run);
      }
      run.push(piece);
    }
    return runs;
  }

  #firstEndingAfter(offset: number): number {
    let [low, high] = [0, this.#extents.length];
    while (low < high) {
      const middle = (low + high) >>> 1;
      if (endOf(present(this.#extents[middle])) > offset) high = middle;
      else low = middle + 1;
    }
    return low;
  }
}
