import { closeSync, openSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import fc from 'fast-check';
import { afterEach, describe, expect, it, vi } from 'vitest';
import { Cleanup, PAGE_BYTES, TiB } from '../../core/index.js';
import { type Content, SharedContent } from '../../runtime/block/content.js';
import { Disk } from '../../runtime/block/disk.js';
import { stackLayers } from '../../runtime/block/layer.js';
import { Ledger } from '../../runtime/block/ledger.js';
import { LocalFile } from '../../runtime/block/local-file.js';
import { PageSet } from '../../runtime/block/page-set.js';
import { openCapturedPart } from '../../runtime/machine/capture-source.js';
import { scratchDir, seededBytes } from '../support/scratch.js';

const SIZE = 20 * PAGE_BYTES + 512;

function slowContent(bytes: Buffer, onClose = () => {}): Content {
  const read = async (offset: number, length: number) => Buffer.from(bytes.subarray(offset, offset + length));
  return { size: bytes.length, read, close: onClose };
}

function newUppers() {
  const folder = scratchDir();
  let count = 0;
  return () => {
    const files = { path: join(folder, `upper-${++count}`), ledgerPath: join(folder, `ledger-${count}`) };
    for (const path of Object.values(files)) writeFileSync(path, '');
    return files;
  };
}

describe('a disk of layers', () => {
  afterEach(() => void vi.restoreAllMocks());
  const offsets = fc.oneof(
    fc.nat(SIZE - 1),
    fc.nat(20).map((page) => page * PAGE_BYTES),
  );
  const write = fc.record({ offset: offsets, length: fc.integer({ min: 1, max: 3 * PAGE_BYTES }), fill: fc.nat(2) });
  const steps = fc.array(fc.oneof({ arbitrary: write, weight: 4 }, fc.constantFrom('seal', 'capture')), {
    maxLength: 25,
  });

  it('discards only whole pages that were free, and not written or sealed meanwhile', async () => {
    const newUpper = newUppers();
    const range = fc.record({ offset: offsets, length: fc.oneof(offsets, fc.constant(Number.MAX_SAFE_INTEGER)) });
    const property = fc.asyncProperty(
      fc.array(range, { maxLength: 4 }),
      fc.array(fc.nat(19)),
      fc.boolean(),
      async (free, rewritten, seals) => {
        const upper = newUpper();
        const disk = new Disk(new SharedContent(slowContent(Buffer.alloc(SIZE))), [upper]);
        await disk.write(0, Buffer.alloc(20 * PAGE_BYTES, 1));
        expect([await disk.beginDiscard(SIZE), await disk.beginDiscard(1)]).toEqual([
          [],
          [{ offset: 0, length: 20 * PAGE_BYTES }],
        ]);
        for (const page of rewritten) await disk.write(page * PAGE_BYTES + 9, Buffer.from([1]));
        if (seals) await Disk.sealAll([disk], [newUpper()]);
        await disk.discard(free);
        const isFree = (start: number) =>
          free.some(({ offset, length }) => offset <= start && start + PAGE_BYTES <= offset + length);
        const expected = Array.from({ length: 20 }, (_, page) =>
          Number(seals || rewritten.includes(page) || !isFree(page * PAGE_BYTES)),
        );
        const bytes = await disk.read(0, 20 * PAGE_BYTES);
        expect(bytes.equals(Buffer.concat(expected.map((fill) => Buffer.alloc(PAGE_BYTES, fill))))).toBe(true);
        expect(statSync(upper.path).blocks * 512).toBeLessThanOrEqual(
          (expected.filter(Boolean).length + 1) * PAGE_BYTES,
        );
        disk.close();
      },
    );
    await fc.assert(property, { seed: 1, numRuns: 200 });
  });

  it('reads as a plain file does, and each capture keeps the bytes of its moment', async () => {
    const newUpper = newUppers();
    const property = fc.asyncProperty(steps, async (actions) => {
      const model = seededBytes('base', SIZE);
      let closings = 0;
      const captures: Array<[SharedContent, Buffer]> = [
        [new SharedContent(slowContent(Buffer.from(model), () => closings++)), Buffer.from(model)],
      ];
      const disk = new Disk(captures[0][0], [newUpper()]);
      for (const action of actions) {
        if (typeof action !== 'string') {
          const bytes = Buffer.alloc(Math.min(action.length, SIZE - action.offset), action.fill);
          bytes.copy(model, action.offset);
          await disk.write(action.offset, bytes);
          continue;
        }
        await Disk.sealAll([disk], [newUpper()]);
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
    const newUpper = newUppers();
    let isFull = false;
    const { store } = LocalFile.prototype;
    vi.spyOn(LocalFile.prototype, 'store').mockImplementation(async function (this: LocalFile, ...args) {
      if (isFull) throw Object.assign(new Error('Full.'), { code: 'ENOSPC' });
      return store.apply(this, args);
    });
    const events = fc.constantFrom('fill', 'free', 'allow', 'forbid', 'seal');
    const property = fc.asyncProperty(
      fc.array(fc.oneof(write, events), { minLength: 20, maxLength: 40 }),
      async (actions) => {
        const model = seededBytes('base', SIZE);
        const base = new SharedContent(slowContent(Buffer.from(model)));
        const disk = new Disk(base, [newUpper()]);
        let [isAllowed, hasOverflow] = [false, false];
        isFull = false;
        for (const action of [...actions, 'free', 'seal'] as const) {
          if (action === 'fill' || action === 'free') isFull = action === 'fill';
          else if (action === 'allow' || action === 'forbid') {
            isAllowed = action === 'allow';
            await disk.allowOverflow(isAllowed ? 2 * SIZE : 0);
          } else if (action === 'seal' && isFull && hasOverflow)
            await expect(Disk.sealAll([disk], [newUpper()])).rejects.toThrow('Full.');
          else if (action === 'seal') {
            await Disk.sealAll([disk], [newUpper()]);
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

  it('keeps every write that it answered when its process is killed at any step, also with no space', async () => {
    const newUpper = newUppers();
    let [stepsLeft, isFull] = [Infinity, false];
    const step = () => {
      if (--stepsLeft < 0) throw new Error('Killed.');
    };
    const [{ store: storeInFile }, { store: storeInLedger }] = [LocalFile.prototype, Ledger.prototype];
    vi.spyOn(LocalFile.prototype, 'store').mockImplementation(async function (this: LocalFile, ...args) {
      step();
      if (isFull) throw Object.assign(new Error('Full.'), { code: 'ENOSPC' });
      return storeInFile.apply(this, args);
    });
    vi.spyOn(Ledger.prototype, 'store').mockImplementation(function (this: Ledger, ...args) {
      step();
      return storeInLedger.apply(this, args);
    });
    const action = fc.record({ write, seals: fc.nat(5), isFull: fc.boolean(), killAfter: fc.nat(7) });
    let kills = 0;
    const property = fc.asyncProperty(fc.array(action, { minLength: 10, maxLength: 20 }), async (actions) => {
      const model = seededBytes('base', SIZE);
      const [base, uppers] = [new SharedContent(slowContent(Buffer.from(model))), [newUpper()]];
      const takeOver = async () => {
        const next = new Disk(base, uppers);
        await next.allowOverflow(10 * SIZE);
        return next;
      };
      let disk = await takeOver();
      for (const {
        write: { offset, length, fill },
        seals,
        ...weather
      } of actions) {
        const [bytes, next] = [Buffer.alloc(Math.min(length, SIZE - offset), fill), newUpper()];
        const act = () => (seals === 0 ? Disk.sealAll([disk], [next]) : disk.write(offset, bytes));
        [stepsLeft, isFull] = [weather.killAfter, weather.isFull && seals !== 0];
        const wasKilled = await act().then(
          () => false,
          () => true,
        );
        stepsLeft = Infinity;
        if (wasKilled) {
          kills++;
          disk.close();
          disk = await takeOver();
          const found = await disk.read(0, SIZE);
          const isWritten = (at: number) => seals !== 0 && at >= offset && at < offset + length && found[at] === fill;
          expect(model.findIndex((byte, at) => byte !== found[at] && !isWritten(at))).toBe(-1);
          await act();
        }
        if (seals === 0) uppers.push(next);
        else bytes.copy(model, offset);
        expect((await disk.read(0, SIZE)).equals(model)).toBe(true);
      }
      disk.close();
    });
    await fc.assert(property, { seed: 2, numRuns: 30 });
    expect(kills).toBeGreaterThan(50);
  });

  it('finds the pages of the largest disk again in its ledger', () => {
    const { ledgerPath } = newUppers()();
    const ranges = [0, 2 ** 27 - PAGE_BYTES, 2 ** 33 - PAGE_BYTES, 4 * TiB - 2 * PAGE_BYTES].map((offset) => ({
      offset,
      length: 2 * PAGE_BYTES,
    }));
    const first = new Ledger(ledgerPath, 4 * TiB);
    for (const range of ranges) first.storedPages.add(range);
    first.storedPages.delete(ranges[0]);
    first.overflowPages.add(ranges[0]);
    first.close();
    const second = new Ledger(ledgerPath, 4 * TiB);
    expect([second.overflowPages.ranges(4 * TiB), second.storedPages.ranges(4 * TiB)]).toEqual([
      ranges.slice(0, 1),
      ranges.slice(1),
    ]);
    second.close();
  });

  it('never writes to its upper after it is closed, when the descriptor may be another disk’s', async () => {
    const [mine, theirs] = [newUppers()(), newUppers()()];
    const disk = new Disk(new SharedContent(slowContent(seededBytes('base', SIZE))), [mine]);
    const writing = disk.write(1, Buffer.from('x'));
    disk.close();
    const other = openSync(theirs.path, 'r+');
    await expect(writing).rejects.toThrow(/closed/);
    closeSync(other);
    expect(statSync(theirs.path).size).toBe(0);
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
