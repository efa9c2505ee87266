import { Readable } from 'node:stream';
import { buffer } from 'node:stream/consumers';
import fc from 'fast-check';
import { pack } from 'tar-stream';
import { expect, it } from 'vitest';
import { ByteStream, fromByteString, readTar } from '../../formats/index.js';

async function readAll(bytes: Buffer, chunkBytes: number) {
  async function* chunks() {
    for (let at = 0; at < bytes.length; at += chunkBytes) yield bytes.subarray(at, at + chunkBytes);
  }
  const members = [];
  for await (const entry of readTar(new ByteStream(chunks()))) {
    const data = entry.type === 'file' ? await buffer(Readable.from(entry.content())) : undefined;
    members.push({ name: fromByteString(entry.path), mode: entry.attributes.mode, uid: entry.attributes.uid, data });
  }
  return members;
}

const members = fc.array(
  fc.record({
    name: fc
      .array(fc.stringMatching(/^[a-zé =]{1,90}$/, { size: 'max' }), { minLength: 1, maxLength: 4 })
      .map((names) => names.join('/')),
    mode: fc.integer({ min: 1, max: 0o7777 }),
    uid: fc.nat(200_000),
    data: fc.uint8Array({ maxLength: 1100, size: 'max' }).map((bytes) => Buffer.from(bytes)),
  }),
  { minLength: 1, maxLength: 4 },
);

function archiveOf(list: Array<{ name: string; data: Buffer }>) {
  const archive = pack();
  for (const { data, ...header } of list) archive.entry(header, data);
  archive.finalize();
  return buffer(archive);
}

it('reads what another library wrote, however the bytes are chunked', async () => {
  const property = fc.asyncProperty(members, fc.integer({ min: 1, max: 3000 }), async (list, chunkBytes) => {
    expect(await readAll(await archiveOf(list), chunkBytes)).toEqual(list);
  });
  await fc.assert(property, { seed: 1, numRuns: 60 });
});

it('refuses an archive that is cut anywhere before its end marker', async () => {
  const property = fc.asyncProperty(members, fc.nat(), async (list, cut) => {
    const archive = await archiveOf(list);
    await expect(readAll(archive.subarray(0, cut % (archive.length - 512)), 512)).rejects.toThrow('cut off');
  });
  await fc.assert(property, { seed: 1, numRuns: 100 });
});
