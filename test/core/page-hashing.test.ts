import { readFileSync } from 'node:fs';
import fc from 'fast-check';
import { describe, expect, it } from 'vitest';
import { blake3, DIGEST_BYTES, hashPages, PAGE_BYTES } from '../../core/index.js';
import { hashOneByOne, vectorHashers } from '../../core/page-hashing.js';
import { PAGE_JOBS } from '../../repository/pages/jobs.js';
import { seededBytes } from '../support/scratch.js';

const pagesOf = (bytes) =>
  Array.from({ length: bytes.length / PAGE_BYTES }, (_, page) =>
    bytes.subarray(page * PAGE_BYTES).subarray(0, PAGE_BYTES),
  );

describe.each(Object.entries({ ...vectorHashers(), oneByOne: hashOneByOne }))('the page hasher %s', (_name, hasher) => {
  it('agrees with the BLAKE3 library at any count and alignment, and writes nothing else', () => {
    const property = fc.property(fc.nat(), fc.nat(50), fc.nat(63), (seed, count, shift) => {
      const pages = seededBytes(seed, shift + count * PAGE_BYTES).subarray(shift);
      const margin = Buffer.alloc(shift + 1, 0xee);
      const space = Buffer.concat([margin, Buffer.alloc(count * DIGEST_BYTES), margin]);
      hasher(pages, space.subarray(margin.length, -margin.length));
      expect(space.toString('hex')).toBe(
        Buffer.concat([margin, ...pagesOf(pages).map(blake3), margin]).toString('hex'),
      );
    });
    fc.assert(property, { seed: 1, numRuns: 200 });
  });
});

it.runIf(process.platform === 'linux' && process.arch === 'x64')('builds each width that the CPU has', () => {
  const flags = readFileSync('/proc/cpuinfo', 'utf8');
  const widths = Object.entries({ avx512: / avx512f\b/, avx2: / avx2\b/ }).filter(([, flag]) => flag.test(flags));
  expect(Object.keys(vectorHashers())).toEqual(widths.map(([name]) => name));
  for (const hasher of Object.values(vectorHashers())) {
    expect(() => hasher(Buffer.alloc(PAGE_BYTES + 1), Buffer.alloc(DIGEST_BYTES))).toThrow(RangeError);
    expect(() => hasher(Buffer.alloc(2 * PAGE_BYTES), Buffer.alloc(DIGEST_BYTES))).toThrow(RangeError);
  }
});

it('gives no hash for no page', () => {
  expect(hashPages(Buffer.alloc(0))).toHaveLength(0);
});

it('gives pages of zeros a hash of zeros, wherever they lie', () => {
  const property = fc.property(fc.array(fc.option(fc.nat(), { freq: 2 }), { maxLength: 40 }), (seeds) => {
    const pages = seeds.map((seed) => (seed === null ? Buffer.alloc(PAGE_BYTES) : seededBytes(seed, PAGE_BYTES)));
    const expected = pages.map((page, at) => (seeds[at] === null ? Buffer.alloc(DIGEST_BYTES) : blake3(page)));
    expect(Buffer.concat(expected).equals(PAGE_JOBS.hash({ pages: Buffer.concat(pages) }).hashes)).toBe(true);
  });
  fc.assert(property, { seed: 1 });
});
