import { type FileHandle, open } from 'node:fs/promises';
import { type Cleanup, damaged, PAGE_BYTES } from '../../core/index.js';
import type { PartSource } from '../../repository/index.js';
import { PageSet } from '../block/page-set.js';
import type { CapturedPart } from './capture-folder.js';

interface OpenLayer {
  path: string;
  file: FileHandle;
  pages: PageSet;
}

/** A captured part as a commit reads it: only what its layers hold, straight from their files. */
export async function openCapturedPart(part: CapturedPart, cleanup: Cleanup): Promise<PartSource | 'inherit'> {
  if (part.inherits && part.layers.every(({ ranges }) => ranges.length === 0)) return 'inherit';
  const layers: OpenLayer[] = [];
  for (const { path, ranges } of part.layers) {
    const file = await open(path, 'r');
    cleanup.defer(() => file.close());
    layers.push({ path, file, pages: new PageSet(ranges) });
  }
  const topmostWith = (offset: number): OpenLayer | undefined =>
    layers.findLast(({ pages }) => pages.has(Math.floor(offset / PAGE_BYTES)));
  const ranges = new PageSet(part.layers.flatMap((layer) => layer.ranges)).ranges(part.size);

  return {
    size: part.size,
    isDiff: part.inherits,
    ranges: () => ranges,
    async read(target, offset): Promise<void> {
      for (let start = 0; start < target.length; ) {
        const layer = topmostWith(offset + start);
        let end = start + PAGE_BYTES - ((offset + start) % PAGE_BYTES);
        while (end < target.length && topmostWith(offset + end) === layer) end += PAGE_BYTES;
        const piece = target.subarray(start, end);
        if (layer) await readFully(layer, piece, offset + start);
        else if (part.inherits) throw new Error('A commit read a page that the capture does not hold.');
        else piece.fill(0);
        start = end;
      }
    },
  };
}

async function readFully({ file, path }: OpenLayer, target: Buffer, offset: number): Promise<void> {
  for (let filled = 0; filled < target.length; ) {
    const { bytesRead } = await file.read(target, filled, target.length - filled, offset + filled);
    if (bytesRead === 0) throw damaged('file-cut-off', `${path} has been cut off.`, 'Go back to the last commit.');
    filled += bytesRead;
  }
}
