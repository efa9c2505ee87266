import { statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import fc from 'fast-check';
import { describe, expect, it } from 'vitest';
import { Cleanup, PAGE_BYTES, TiB } from '../../core/index.js';
import { type Content, SharedContent } from '../../runtime/block/content.js';
import { Disk } from '../../runtime/block/disk.js';
import { stackLayers } from '../../runtime/block/layer.js';
import { LocalFile } from '../../runtime/block/local-file.js';
import { PageSet } from '../../runtime/block/page-set.js';
import { openCapturedPart } from '../../runtime/machine/capture-source.js';
import { scratchDir, seededBytes } from '../support/scratch.js';

const SIZE = 20 * PAGE_BYTES + 512;

function slowContent(bytes: Buffer, onClose = () => {}): Content {
  const read = async (offset: number, length: number) => Buffer.from(bytes.subarray(offset, offset + length));
  return { size: bytes.length, read, close: onClose };
}

describe('a disk of layers', () => {
  const offsets = fc.oneof(
    fc.nat(SIZE - 1),
    fc.nat(20).map((page) => page * PAGE_BYTES),
  );
  const write = fc.record({ offset: offsets, length: fc.integer({ min: 1, max: 3 * PAGE_BYTES }), fill: fc.nat(2) });
  const steps = fc.array(fc.oneof({ arbitrary: write, weight: 4 }, fc.constantFrom('seal', 'capture')), {
    maxLength: 25,
  });

  it('discards only whole pages that were free, and not written or sealed meanwhile', async () => {
    const path = join(scratchDir(), 'upper');
    const newUpper = (name = path) => {
      writeFileSync(name, '');
      return new LocalFile(name, 'r+');
    };
    const range = fc.record({ offset: offsets, length: fc.oneof(offsets, fc.constant(Number.MAX_SAFE_INTEGER)) });
    const property = fc.asyncProperty(
      fc.array(range, { maxLength: 4 }),
      fc.array(fc.nat(19)),
      fc.boolean(),
      async (free, rewritten, seals) => {
        const disk = new Disk(new SharedContent(slowContent(Buffer.alloc(SIZE))), newUpper());
        await disk.write(0, Buffer.alloc(20 * PAGE_BYTES, 1));
        expect([disk.beginDiscard(SIZE), disk.beginDiscard(1)]).toEqual([[], [{ offset: 0, length: 20 * PAGE_BYTES }]]);
        for (const page of rewritten) await disk.write(page * PAGE_BYTES + 9, Buffer.from([1]));
        if (seals) disk.seal(newUpper(`${path}-2`));
        disk.discard(free);
        const isFree = (start: number) =>
          free.some(({ offset, length }) => offset <= start && start + PAGE_BYTES <= offset + length);
        const expected = Array.from({ length: 20 }, (_, page) =>
          Number(seals || rewritten.includes(page) || !isFree(page * PAGE_BYTES)),
        );
        const bytes = await disk.read(0, 20 * PAGE_BYTES);
        expect(bytes.equals(Buffer.concat(expected.map((fill) => Buffer.alloc(PAGE_BYTES, fill))))).toBe(true);
        expect(statSync(path).blocks * 512).toBeLessThanOrEqual((expected.filter(Boolean).length + 1) * PAGE_BYTES);
        disk.close();
      },
    );
    await fc.assert(property, { seed: 1, numRuns: 200 });
  });

  it('reads as a plain file does, and each capture keeps the bytes of its moment', async () => {
    const folder = scratchDir();
    let files = 0;
    const newUpper = () => {
      const path = join(folder, `upper-${files++}`);
      writeFileSync(path, '');
      return new LocalFile(path, 'r+');
    };
    const property = fc.asyncProperty(steps, async (actions) => {
      const model = seededBytes('base', SIZE);
      let closings = 0;
      const captures: Array<[SharedContent, Buffer]> = [
        [new SharedContent(slowContent(Buffer.from(model), () => closings++)), Buffer.from(model)],
      ];
      const disk = new Disk(captures[0][0], newUpper());
      for (const action of actions) {
        if (typeof action !== 'string') {
          const bytes = Buffer.alloc(Math.min(action.length, SIZE - action.offset), action.fill);
          bytes.copy(model, action.offset);
          const written = disk.write(action.offset, bytes);
          // The kernel's buffer is used again at once.
          bytes.fill(0xee);
          await written;
          continue;
        }
        disk.seal(newUpper());
        if (action === 'seal') continue;
        const [parent, parentBytes] = captures.at(-1)!;
        const layers = disk.sealedLayers();
        const capture = new SharedContent(stackLayers(parent.hold(), layers));
        captures.push([capture, Buffer.from(model)]);
        disk.rebase(capture);

        await using cleanup = new Cleanup();
        const source = await openCapturedPart({ size: SIZE, inherits: true, layers }, cleanup);
        const committed = Buffer.from(parentBytes);
        for await (const { offset, length } of source === 'inherit' ? [] : source.ranges()) {
          await source.read(committed.subarray(offset, offset + length), offset);
        }
        expect(committed.equals(model)).toBe(true);
      }
      expect((await disk.read(0, SIZE)).equals(model)).toBe(true);
      for (const [capture, bytes] of captures)
        expect((await capture.read(7, SIZE - 7)).equals(bytes.subarray(7))).toBe(true);
      for (const [capture] of captures) capture.close();
      expect(closings).toBe(0);
      disk.close();
      expect(closings).toBe(1);
    });
    await fc.assert(property, { seed: 4, numRuns: 150 });
  });

  it('loses no write that it answered, and seals only what is stored, whenever space runs out', async () => {
    const folder = scratchDir();
    let [files, isFull] = [0, false];
    const refuseIfFull = () => {
      if (isFull) throw Object.assign(new Error('Full.'), { code: 'ENOSPC' });
    };
    class CrampedFile extends LocalFile {
      override store(offset: number, bytes: Buffer) {
        refuseIfFull();
        super.store(offset, bytes);
      }
    }
    const newUpper = () => {
      const path = join(folder, `upper-${files++}`);
      writeFileSync(path, '');
      return new CrampedFile(path, 'r+');
    };
    const events = fc.constantFrom('fill', 'free', 'allow', 'forbid', 'seal');
    const property = fc.asyncProperty(
      fc.array(fc.oneof(write, events), { minLength: 20, maxLength: 40 }),
      async (actions) => {
        const model = seededBytes('base', SIZE);
        const base = new SharedContent(slowContent(Buffer.from(model)));
        const disk = new Disk(base, newUpper());
        let [isAllowed, hasOverflow] = [false, false];
        isFull = false;
        for (const action of [...actions, 'free', 'seal'] as const) {
          if (action === 'fill' || action === 'free') isFull = action === 'fill';
          else if (action === 'allow' || action === 'forbid') {
            isAllowed = action === 'allow';
            disk.allowOverflow(isAllowed ? 2 * SIZE : 0);
          } else if (action === 'seal' && isFull && hasOverflow) expect(() => disk.seal(newUpper())).toThrow('Full.');
          else if (action === 'seal') {
            disk.seal(newUpper());
            hasOverflow = false;
            const sealed = stackLayers(base.hold(), disk.sealedLayers());
            expect((await sealed.read(0, SIZE)).equals(model)).toBe(true);
            sealed.close();
          } else {
            const bytes = Buffer.alloc(Math.min(action.length, SIZE - action.offset), action.fill);
            const writing = (async () => disk.write(action.offset, bytes))();
            if (isFull && !isAllowed) await expect(writing).rejects.toThrow('Full.');
            else {
              await writing;
              bytes.copy(model, action.offset);
              hasOverflow = isFull || (isAllowed && hasOverflow);
            }
          }
          expect((await disk.read(0, SIZE)).equals(model)).toBe(true);
        }
        disk.close();
      },
    );
    await fc.assert(property, { seed: 4, numRuns: 100 });
  });

  it('never writes to its upper after it is closed, when the descriptor may be another disk’s', async () => {
    const [mine, theirs] = ['mine', 'theirs'].map((name) => join(scratchDir(), name));
    for (const path of [mine, theirs]) writeFileSync(path, '');
    const disk = new Disk(new SharedContent(slowContent(seededBytes('base', SIZE))), new LocalFile(mine, 'r+'));
    const writing = disk.write(1, Buffer.from('x'));
    disk.close();
    const other = new LocalFile(theirs, 'r+');
    await expect(writing).rejects.toThrow(/closed/);
    other.close();
    expect(statSync(theirs).size).toBe(0);
  });

  it('closes a source that was swapped out only after its last read', async () => {
    const bytes = seededBytes('swap', PAGE_BYTES);
    let isClosed = false;
    const shared = new SharedContent(slowContent(bytes, () => (isClosed = true)));
    const reading = shared.read(0, 10);
    shared.swap(slowContent(bytes));
    expect(isClosed).toBe(false);
    expect(await reading).toEqual(bytes.subarray(0, 10));
    expect(isClosed).toBe(true);
  });

  it('keeps pages apart across 4 GiB and at the end of the largest disk', () => {
    const ranges = [
      { offset: 2 ** 32 - PAGE_BYTES, length: 2 * PAGE_BYTES },
      { offset: 4 * TiB - PAGE_BYTES, length: PAGE_BYTES },
    ];
    const pages = new PageSet(ranges.toReversed());
    expect(pages.ranges(4 * TiB)).toEqual(ranges);
    expect(pages.ranges(4 * TiB, new PageSet(ranges.slice(0, 1)))).toEqual(ranges.slice(1));
    expect(pages.has(0)).toBe(false);
  });
});
