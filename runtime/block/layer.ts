import { type ByteRange, PAGE_BYTES } from '../../core/index.js';
import type { Content } from './content.js';
import { LocalFile } from './local-file.js';
import { PageSet } from './page-set.js';

/** A sparse file, and the ranges of it that count. A hole within them is zeros. */
export interface LayerFile {
  path: string;
  ranges: ByteRange[];
}

/** Lays files over `below`, lowest first. The result closes `below`, and so does a failure. */
export function stackLayers(below: Content, layers: readonly LayerFile[]): Content {
  let top = below;
  try {
    for (const { path, ranges } of layers) top = new Layer(new LocalFile(path), top, new PageSet(ranges));
    return top;
  } catch (error) {
    top.close();
    throw error;
  }
}

export function zeros(size: number): Content {
  return { size, read: (_offset, length) => Buffer.alloc(length), close: () => {} };
}

/** A sparse file over other content: an upper, or a memory diff. The pages it holds hide those below. */
export class Layer implements Content {
  constructor(
    private readonly file: Omit<Content, 'size'>,
    public below: Content,
    readonly pages: PageSet,
  ) {}

  get size(): number {
    return this.below.size;
  }

  read(offset: number, length: number): Buffer | Promise<Buffer> {
    const end = offset + length;
    const pieces: Array<Buffer | Promise<Buffer>> = [];
    for (let start = offset; start < end; ) {
      let page = Math.floor(start / PAGE_BYTES);
      const isOurs = this.pages.has(page);
      do page++;
      while (page * PAGE_BYTES < end && this.pages.has(page) === isOurs);
      const stop = Math.min(end, page * PAGE_BYTES);
      const source = isOurs ? this.file : this.below;
      if (stop - start === length) return source.read(offset, length);
      pieces.push(readOrReject(source, start, stop - start));
      start = stop;
    }
    return Promise.all(pieces).then((all) => Buffer.concat(all, length));
  }

  /** How much the file would grow by with this write. */
  addedBytes(offset: number, length: number): number {
    let added = 0;
    for (let page = Math.floor(offset / PAGE_BYTES); page * PAGE_BYTES < offset + length; page++) {
      if (!this.pages.has(page)) added += PAGE_BYTES;
    }
    return added;
  }

  close(): void {
    this.file.close();
    this.below.close();
  }
}

/** A throw in the middle of a split read would leave the earlier pieces with nobody to hear them fail. */
async function readOrReject(source: Pick<Content, 'read'>, offset: number, length: number): Promise<Buffer> {
  return source.read(offset, length);
}
