import { PAGE_BYTES } from '../../core/index.js';
import { type ByteString, type Entry, type LayerSketch, pathComponents } from '../../formats/index.js';
import type { PageStretch } from '../../repository/index.js';

/** How far the pages of a file are taken to have moved, at most, from where its change in length would put them. */
const MAX_SHIFT_PAGES = 2;
const MAX_COUNTERPART_PAGES = 16;

export interface PlacedFile {
  path: ByteString;
  size: number;
  firstPage: number;
  pageCount: number;
}

export interface FilePage {
  file: PlacedFile;
  /** Counted from the file's first. */
  page: number;
}

/** Where the files of one layer lie on the disk, in the order in which they were written. */
export class LayerFiles {
  readonly files: PlacedFile[] = [];
  readonly jumps: LayerSketch['jumps'] = [];
  #byPath: Map<string, PlacedFile> | undefined;
  #firstUnfinished = 0;

  static replay(entries: Iterable<Entry>, jumps: LayerSketch['jumps']): LayerFiles {
    const [layer, pages] = [new LayerFiles(), new Map(jumps)];
    for (const entry of entries) {
      const page = layer.add(entry) && pages.get(layer.files.length - 1);
      if (page !== undefined) layer.placeLast(page);
    }
    return layer;
  }

  /** A file is taken to follow the one before. Undefined for an entry with no data. */
  add(entry: Entry): PlacedFile | undefined {
    if (entry.type !== 'file') return undefined;
    const pageCount = entry.ranges.reduce((sum, { length }) => sum + Math.ceil(length / PAGE_BYTES), 0);
    if (pageCount === 0) return undefined;
    const last = this.files.at(-1);
    const file = {
      path: pathComponents(entry.path).join('/'),
      size: entry.size,
      firstPage: last ? last.firstPage + last.pageCount : 0,
      pageCount,
    };
    this.files.push(file);
    return file;
  }

  placeLast(firstPage: number): void {
    const last = this.files.at(-1);
    if (!last || last.firstPage === firstPage) return;
    last.firstPage = firstPage;
    this.jumps.push([this.files.length - 1, firstPage]);
  }

  /** Whose these ascending pages are. Each call must be about pages that were written after those of the last. */
  ownersOf(positions: readonly number[]): Array<FilePage | undefined> {
    const owners = new Array<FilePage | undefined>(positions.length).fill(undefined);
    const from = this.#firstUnfinished;
    for (const [after, file] of this.files.slice(from).entries()) {
      for (let at = firstAtLeast(positions, file.firstPage); at < positions.length; at++) {
        const page = (positions[at] ?? 0) - file.firstPage;
        if (page >= file.pageCount) break;
        owners[at] = { file, page };
        this.#firstUnfinished = from + after;
      }
    }
    return owners;
  }

  /** The pages here that are likely to hold what another layer has in that page of the same file. */
  counterpartOf({ file, page }: FilePage): PageStretch | undefined {
    this.#byPath ??= new Map([
      ...this.files.map((own) => [withoutNumbers(own.path), own] as const),
      ...this.files.map((own) => [own.path, own] as const),
    ]);
    const own = this.#byPath.get(file.path) ?? this.#byPath.get(withoutNumbers(file.path));
    if (!own) return undefined;
    const scale = own.size / file.size;
    const shift = Math.min(MAX_SHIFT_PAGES, Math.abs(own.size - file.size) / PAGE_BYTES);
    const first = Math.max(0, Math.floor(page * scale - shift));
    const end = Math.min(own.pageCount, first + MAX_COUNTERPART_PAGES, Math.ceil((page + 1) * scale + shift));
    return { first: own.firstPage + first, end: own.firstPage + end };
  }
}

/** A version is often part of a path, as in `Django-4.2.dist-info`. No path has a NUL. */
export function withoutNumbers(path: ByteString): string {
  return path.replace(/\d+(\.\d+)*/g, '\0');
}

function firstAtLeast(ascending: readonly number[], least: number): number {
  let [low, high] = [0, ascending.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if ((ascending[middle] ?? 0) < least) low = middle + 1;
    else high = middle;
  }
  return low;
}
