import fc from 'fast-check';
import { expect, test } from 'vitest';
import { blake3, blake3Hex, PAGE_BYTES } from '../../core/index.js';
import {
  bucketHolds,
  bucketRange,
  CONFIG,
  decodeDocument,
  decodeFrame,
  decodeHashList,
  decodePackTable,
  decodeSegment,
  draftSegment,
  encodeCondemnedSet,
  encodeDocument,
  encodeFrame,
  encodePack,
  encodeSegment,
  frameDigest,
  framePages,
  framePieces,
  hashAt,
  packDigest,
  RECORD,
  slotMask,
  slotsOf,
  thinFrame,
} from '../../formats/index.js';
import { seededBytes } from '../support/scratch.js';

fc.configureGlobal({ seed: 1, numRuns: 100 });

const page = (seed: number) => (seed % 2 ? seededBytes(seed, PAGE_BYTES) : Buffer.alloc(PAGE_BYTES, seed + 1));
const frames = fc.array(fc.nat(9), { minLength: 1, maxLength: 16, size: 'max' }).map((seeds) => {
  const pages = seeds.map(page);
  return {
    presentMask: slotMask(0, seeds.length),
    hashes: Buffer.concat(pages.map(blake3)),
    pages: Buffer.concat(pages),
  };
});
const bits = fc.nat();

function flipped(bytes: Buffer, bit: number) {
  const copy = Buffer.from(bytes);
  copy[(bit >> 3) % copy.length] ^= 1 << (bit & 7);
  return copy;
}

function kindOfFailure(work: () => unknown) {
  try {
    work();
    return undefined;
  } catch (error) {
    return error.kind ?? error;
  }
}

test('BLAKE3 gives the digest that its authors publish for no input', () => {
  expect(blake3Hex(Buffer.alloc(0))).toBe('af1349b9f5f9a1a6a0404dea36dcc9499bcb25c9adc112b7cc9a93cae41f3262');
});

test('a frame keeps its digest and its other pages when pages are taken out', () => {
  fc.assert(
    fc.property(frames, fc.nat(0xffff), (frame, mask) => {
      const decoded = decodeFrame(encodeFrame(thinFrame(frame, mask | 1)), frameDigest(frame.hashes));
      expect(decoded.presentMask).toBe(frame.presentMask & (mask | 1));
      for (const slot of slotsOf(decoded.presentMask))
        expect(framePages(decoded, slot).equals(framePages(frame, slot))).toBe(true);
    }),
  );
});

test('a frame with a flipped bit or a lost end is refused, or still gives the right pages', () => {
  fc.assert(
    fc.property(frames, bits, fc.boolean(), (frame, bit, isCut) => {
      const stored = encodeFrame(frame);
      const spoiled = isCut ? stored.subarray(0, bit % stored.length) : flipped(stored, bit % 64 < 16 ? bit % 32 : bit);
      const failure = kindOfFailure(() =>
        expect(decodeFrame(spoiled, frameDigest(frame.hashes)).pages.equals(frame.pages)).toBe(true),
      );
      expect([undefined, 'damaged']).toContain(failure);
    }),
    { numRuns: 500 },
  );
});

test('a compacted pack has the same digest, and lists the hashes of its present pages only', () => {
  fc.assert(
    fc.property(
      fc.array(fc.tuple(frames, fc.constantFrom(0, 1, 0x5555, 0xffff)), { minLength: 1 }),
      bits,
      (entries, bit) => {
        const digests = entries.map(([{ hashes }]) => frameDigest(hashes));
        const ref = { id: '0'.repeat(32), digest: packDigest(digests), frameCount: entries.length };
        const pack = encodePack(
          entries.map(([frame, mask], index) => ({
            digest: digests[index],
            hashes: frame.hashes,
            stored: mask ? encodeFrame(thinFrame(frame, mask)) : Buffer.alloc(0),
          })),
        );
        const table = decodePackTable(pack, ref);
        const hashes = decodeHashList(
          table,
          pack.subarray(table.hashList.offset, table.hashList.offset + table.hashList.length),
        );
        expect(table.size).toBe(pack.length);
        for (const [index, [frame, mask]] of entries.entries()) {
          const { offset, length, presentMask } = table.frames[index];
          expect(presentMask).toBe(frame.presentMask & mask);
          if (mask) decodeFrame(pack.subarray(offset, offset + length), digests[index]);
          for (const slot of slotsOf(frame.presentMask)) {
            expect(hashAt(hashes, index * 16 + slot)).toEqual(
              (mask >> slot) & 1 ? hashAt(frame.hashes, slot) : Buffer.alloc(32),
            );
          }
        }
        expect(kindOfFailure(() => decodePackTable(flipped(table.bytes, bit), ref))).toBe('damaged');
      },
    ),
    { numRuns: 40 },
  );
});

test('a segment gives back its runs, and finds each page in its frame', () => {
  const packs = ['a', 'b'].map((letter) => ({ id: letter.repeat(32), digest: letter.repeat(64), frameCount: 4096 }));
  const steps = fc.array(fc.tuple(fc.nat(500), fc.nat(1), fc.nat(65_000), fc.integer({ min: 1, max: 50 })), {
    maxLength: 50,
  });
  fc.assert(
    fc.property(steps, bits, (drawn, bit) => {
      let end = 0;
      const runs = drawn.map(([gap, pack, packPage, count]) => {
        end += gap + count;
        return { page: end - count, pack: packs[pack], packPage, count };
      });
      const bytes = encodeSegment(draftSegment(runs));
      expect(decodeSegment(bytes, blake3Hex(bytes)).runs).toEqual(runs);
      expect(kindOfFailure(() => decodeSegment(flipped(bytes, bit), blake3Hex(bytes)))).toBe('damaged');

      const spread = (first: number, stored: number, count: number) =>
        Array.from({ length: count }, (_, at) => [first + at, stored + at]);
      const from = bit % (end + 1);
      expect(
        [...framePieces(runs, from)].flatMap(({ page, frame, slot, count }) => spread(page, frame * 16 + slot, count)),
      ).toEqual(
        runs.flatMap(({ page, packPage, count }) => spread(page, packPage, count)).filter(([at]) => at >= from),
      );
    }),
  );
});

test('a record gives back any text, and refuses any flipped bit', () => {
  const text = fc.string({ unit: 'grapheme' });
  fc.assert(
    fc.property(fc.uuid(), fc.array(text), fc.maxSafeNat(), bits, (id, env, size, bit) => {
      const record = {
        id,
        nonce: 'f'.repeat(32),
        parent: null,
        createdMs: 1.8e12,
        image: { env },
        parts: { disk: { size, segments: [] } },
      };
      const bytes = encodeDocument(RECORD, { ...record, labels: undefined });
      expect(decodeDocument(RECORD, bytes)).toStrictEqual(record);
      expect(kindOfFailure(() => decodeDocument(RECORD, flipped(bytes, bit)))).toBe('damaged');
    }),
  );
});

test('a newer version is refused as newer, and not as damaged', () => {
  const bytes = encodeDocument({ ...CONFIG, version: 3 }, { id: 'a'.repeat(32) });
  expect(() => decodeDocument(CONFIG, bytes)).toThrow('has format version 3, and this release reads up to version 2');
});

test('a condemned set answers from one small bucket, however many keys it holds', () => {
  const keys = Array.from({ length: 20_000 }, (_, index) => `packs/${index}`);
  const { set, bytes } = encodeCondemnedSet('a'.repeat(32), keys);
  const bucket = (key: string) =>
    bytes.subarray(bucketRange(set, key).offset).subarray(0, bucketRange(set, key).length);
  expect(bucket('packs/1').length).toBeLessThan(1024);
  expect(keys.every((key) => bucketHolds(set, key, bucket(key)))).toBe(true);
  expect(keys.some((key) => bucketHolds(set, `${key}x`, bucket(`${key}x`)))).toBe(false);
  expect(kindOfFailure(() => bucketHolds(set, 'packs/1', flipped(bucket('packs/1'), 3)))).toBe('damaged');
});
