import { mkdirSync, writeFileSync } from 'node:fs';
import { blake3, blake3Hex, newNonce, newSnapshotId, PAGE_BYTES, type RefName } from '../core/index.js';
import {
  CELL,
  draftSegment,
  encodeDocument,
  encodeFrame,
  encodePack,
  encodeSegment,
  frameDigest,
  INDEX_ENTRY,
  packDigest,
  RECORD,
  REF,
} from '../formats/index.js';
import { PosixBackend, Repository } from '../repository/index.js';
import {
  committedKey,
  indexKey,
  PREFIXES,
  packKey,
  recordKey,
  refKey,
  segmentKey,
  snapshotPrefix,
} from '../repository/keys.js';

/** One snapshot in ten has no name, and is there for prune to take. */
const UNNAMED_EVERY = 10;
const TAGS_PER_NAME = 100;

export function nameOfSnapshot(number: number): RefName {
  return { name: `app${Math.floor(number / TAGS_PER_NAME)}`, tag: `${number % TAGS_PER_NAME}` };
}

/**
 * Fills a folder with snapshots that each have a pack, a map, a record, an index entry and a ref of their own.
 * It writes the files itself, since a real commit's fsyncs would make this take an hour.
 */
export async function makeManySnapshots(folder: string, count: number, first = 0): Promise<void> {
  await new Repository(new PosixBackend(folder)).create();
  const write = (key: string, bytes: Buffer | string): void => {
    writeFileSync(`${folder}/${key}`, bytes);
  };
  const makeFolder = (key: string): void => void mkdirSync(`${folder}/${key}`, { recursive: true });
  for (const prefix of [PREFIXES.packs, PREFIXES.maps, PREFIXES.index])
    for (let byte = 0; byte < 256; byte++) makeFolder(prefix + byte.toString(16).padStart(2, '0'));
  for (let number = first; number < first + count; number++) {
    const pages = Buffer.alloc(PAGE_BYTES, `${number} `);
    const hashes = blake3(pages);
    const digest = frameDigest(hashes);
    const pack = { id: newNonce(), digest: packDigest([digest]), frameCount: 1 };
    write(packKey(pack.id), encodePack([{ digest, hashes, stored: encodeFrame({ presentMask: 1, hashes, pages }) }]));
    write(indexKey(hashes.toString('hex')), encodeDocument(INDEX_ENTRY, pack));

    const segmentBytes = encodeSegment(draftSegment([{ page: 0, pack, packPage: 0, count: 1 }]));
    const segment = { index: 0, id: newNonce(), digest: blake3Hex(segmentBytes) };
    write(segmentKey(segment.id), segmentBytes);
    const name = { id: newSnapshotId(), nonce: newNonce() };
    const parts = { disk: { size: PAGE_BYTES, segments: [segment] } };
    const record = encodeDocument(RECORD, { ...name, parent: null, createdMs: Date.now(), parts });
    makeFolder(snapshotPrefix(name.id));
    write(recordKey(name), record);
    write(committedKey(name), '');
    if (number % UNNAMED_EVERY === UNNAMED_EVERY - 1) continue;

    const key = refKey(nameOfSnapshot(number));
    makeFolder(key);
    const value = encodeDocument(REF, { record, taggedMs: Date.now(), pinned: false });
    write(`${key}/value.1-${name.nonce}`, encodeDocument(CELL, { key, nonce: name.nonce, value }));
    write(`${key}/head.1-${name.nonce}`, '');
  }
}
