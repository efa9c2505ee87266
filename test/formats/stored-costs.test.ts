// Whoever can write to a repository can store a document with a right checksum and any content.
import { Packr } from 'msgpackr';
import { expect, test } from 'vitest';
import { blake3 } from '../../core/index.js';
import { CONDEMNED_LIST, decodeDocument, OUTCOME, RECORD, SANDBOX } from '../../formats/index.js';
import { encodeHeader } from '../../formats/snapshot/header.js';

const NAME = { id: '01890000-0000-7000-8000-000000000000', nonce: '0'.repeat(32) };
const SOUND = { ...NAME, parent: null, createdMs: 0, parts: {} };
const badList = new Array(10_000).fill(0);
const badMap = Object.fromEntries(badList.map((_, index) => [`k${index}`, null]));

function stored(format, value: unknown, options = {}) {
  const packr = new Packr({ useRecords: false, variableMapSize: true, ...options });
  const content = Buffer.concat([encodeHeader(format), packr.pack(value)]);
  return Buffer.concat([content, blake3(content)]);
}

test.each([
  ['steps', RECORD, { ...SOUND, steps: badList }],
  ['labels', RECORD, { ...SOUND, labels: badMap }],
  ['machine facts', RECORD, { ...SOUND, machine: badMap }],
  ['variables', RECORD, { ...SOUND, image: { env: badList } }],
  ['parts', RECORD, { ...SOUND, parts: badMap }],
  ['segments', RECORD, { ...SOUND, parts: { disk: { size: 0, segments: badList } } }],
  ['pins', SANDBOX, { owner: null, pins: badList, data: null }],
  ['roots', OUTCOME, { kind: 'commit', records: badList, cells: badList }],
  ['deletions', CONDEMNED_LIST, { deletions: badList, compactions: badList }],
])('stops at the first of many bad %s, with a short error', (_, format, value) => {
  expect(JSON.stringify(format.schema.safeParse(value).error.issues).length).toBeLessThan(2000);
  expect(() => decodeDocument(format, stored(format, value))).toThrow(/^.{1,60}$/);
});

test('refuses a document that names one list many times', () => {
  const part = { size: 0, segments: [] };
  const record = { ...SOUND, parts: { disk: part, memory: part } };
  expect(decodeDocument(RECORD, stored(RECORD, record))).toEqual(record);
  expect(() => decodeDocument(RECORD, stored(RECORD, record, { structuredClone: true }))).toThrow('expected fields');
});
