import { gunzipSync } from 'node:zlib';
import fc from 'fast-check';
import { expect, it } from 'vitest';
import { gzipInParallel } from '../../builder/layers/compress.js';
import { bytesData } from '../../builder/layers/file-tree.js';
import { joinChunks, MiB } from '../../core/index.js';
import { ByteStream, type Entry, encodeTar, readTar } from '../../formats/index.js';
import { seededBytes } from '../support/scratch.js';

const bytesOf = (least: number) =>
  fc.uint8Array({ min: least, minLength: 1, maxLength: 130, size: 'max' }).map((bytes) => Buffer.from(bytes));
const name = bytesOf(1).map((bytes) => bytes.toString('latin1').replace(/[/=]/g, '_'));
const id = fc.nat(2 ** 32 - 2);
const attributes = fc.record({
  mode: fc.nat(0o7777),
  uid: id,
  gid: id,
  mtimeSeconds: fc.integer({ min: -(2 ** 31), max: 2 ** 34 }),
  mtimeNanoseconds: fc.oneof(fc.constant(0), fc.nat(1e9 - 1)),
  xattrs: fc
    .array(
      fc.tuple(
        name,
        bytesOf(0).map((bytes) => bytes.toString('latin1')),
      ),
      { maxLength: 2 },
    )
    .map((pairs) => (pairs.length > 0 ? new Map(pairs) : undefined)),
});
const body = fc.oneof(
  fc.record({ type: fc.constant('file'), data: fc.nat(1100).map((length) => seededBytes(length, length)) }),
  fc.record({ type: fc.constantFrom('symlink', 'hard-link'), target: name }),
  fc.record({
    type: fc.constantFrom('block-device', 'character-device'),
    major: fc.nat(4095),
    minor: fc.nat(2 ** 20 - 1),
  }),
  fc.record({ type: fc.constantFrom('directory', 'fifo') }),
);

it('reads back every entry that it writes', async () => {
  const members = fc.array(
    fc.tuple(name, attributes, body).map(([path, attributes, rest]) => ({ path, attributes, ...rest })),
  );
  const property = fc.asyncProperty(members, async (written) => {
    const entries = written.map(
      (member): Entry => ('data' in member ? { ...member, ...bytesData(member.data) } : member),
    );
    const read: object[] = [];
    for await (const entry of readTar(new ByteStream(encodeTar(entries)))) {
      const { type, attributes } = entry;
      const path = entry.path.replace(/\/$/, '');
      read.push(
        type === 'file' ? { path, type, attributes, data: await joinChunks(entry.content()) } : { ...entry, path },
      );
    }
    expect(read).toEqual(written);
  });
  await fc.assert(property, { seed: 1, numRuns: 200 });
});

it.each([0, 1, MiB, 5 * MiB + 1])('compresses %i bytes into one gzip stream', async (length) => {
  const plain = Buffer.alloc(length, seededBytes(1, 20_000));
  async function* chunks() {
    yield plain;
  }
  const stored = await joinChunks(gzipInParallel(chunks()));
  expect(gunzipSync(stored).equals(plain)).toBe(true);
  expect(stored.readUInt32LE(stored.length - 4)).toBe(length);
});
