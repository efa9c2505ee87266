import { readdirSync, readFileSync } from 'node:fs';
import fc from 'fast-check';
import { describe, expect, it } from 'vitest';
import { collect } from '../../core/index.js';
import { type LocalFiles, localFolder } from '../../repository/index.js';
import { Memo } from '../../repository/spill/memo.js';
import { SortedRows } from '../../repository/spill/sorted-rows.js';
import { scratchDir } from '../support/scratch.js';
import { flipBit } from '../support/stored-files.js';

const SEEDED = { seed: 22, numRuns: 60 };
const keys = fc.string({ unit: fc.constantFrom('a', 'b', '!', ' ', '"', '\n', '/', 'é'), maxLength: 4 });

function sortedWith(files: LocalFiles, rows: ReadonlyArray<[string, unknown]>) {
  using sorted = new SortedRows<unknown>(files);
  for (const [key, value] of rows) sorted.add(key, value);
  expect([...sorted]).toEqual([...sorted]);
  return [...sorted];
}

describe('sorted rows', () => {
  const rows = Array.from({ length: 50 }, (_, at): [string, number] => [String(199 - at), at]);
  const changingScratch = (change: (file: ReturnType<LocalFiles['createScratch']>) => object): LocalFiles => {
    const files = localFolder(scratchDir(), 40);
    const createScratch = () => {
      const file = files.createScratch();
      return { ...file, ...change(file) };
    };
    return { ...files, createScratch };
  };

  it('come back whole and in the order of their keys, however few are held, and leave no file', () => {
    const folder = scratchDir();
    const anyRows = fc.array(fc.tuple(keys, fc.oneof(fc.nat(), fc.string({ unit: 'binary' }))), { size: 'medium' });
    fc.assert(
      fc.property(anyRows, fc.integer({ min: 1, max: 400 }), (added, heldBytes) => {
        const given = sortedWith(localFolder(folder, heldBytes), added);
        expect(given.map(([key]) => key)).toEqual(added.map(([key]) => key).sort());
        expect(given.map((row) => JSON.stringify(row)).sort()).toEqual(added.map((row) => JSON.stringify(row)).sort());
      }),
      SEEDED,
    );
    expect(readdirSync(folder)).toEqual([]);
  });

  it.each(['ENOSPC', 'EROFS'])('stay in memory once the disk gives %s', (code) => {
    const files = changingScratch((file) => ({
      write(bytes: Buffer, offset: number) {
        if (offset > 200) throw Object.assign(new Error(code), { code });
        file.write(bytes, offset);
      },
    }));
    expect(sortedWith(files, rows)).toEqual(rows.toReversed());
  });

  it('fail rather than leave out what the disk has lost', () => {
    const files = changingScratch((file) => ({ read: (range) => file.read(range).subarray(0, -1) }));
    expect(() => sortedWith(files, rows)).toThrow(expect.objectContaining({ code: 'scratch-damaged' }));
  });
});

describe('a memo', () => {
  const questions = Array.from({ length: 600 }, (_, at) => ({ key: String(1000 + at), stamp: 'first' }));
  const contentOf = ({ key, stamp }) => `${key} ${stamp} ${'.'.repeat(100)}`;

  /** Gives how many it had to read. */
  async function ask(folder: string, asked = questions, afterBatch?: () => void) {
    using memo = new Memo(localFolder(folder), 'name');
    let reads = 0;
    const read = async (question) => {
      reads++;
      return { value: contentOf(question), stamp: question.stamp };
    };
    const answers = await collect(memo.recall({ kind: 'refs', questions: asked, read }, afterBatch));
    expect(answers).toEqual(asked.map((question) => [question, contentOf(question)]));
    return reads;
  }

  it('reads only what has another stamp, and forgets what is no longer asked about', async () => {
    const folder = scratchDir();
    expect([await ask(folder), await ask(folder)]).toEqual([600, 0]);
    expect(await ask(folder, questions.with(7, { ...questions[7], stamp: 'second' }).slice(0, 500))).toBe(1);
    expect(await ask(folder)).toBe(101);
  });

  it('keeps what a run that was stopped had read', async () => {
    const folder = scratchDir();
    await expect(ask(folder, questions, () => expect.fail('stopped'))).rejects.toThrow('stopped');
    expect(await ask(folder)).toBe(600 - 256);
  });

  it('is kept with no error by two runs at once', () => {
    const folder = scratchDir();
    function* overtaken() {
      yield Buffer.from('slow');
      localFolder(folder).keep('name', [Buffer.from('quick')]);
    }
    localFolder(folder).keep('name', overtaken());
    expect([readdirSync(folder), readFileSync(`${folder}/name`, 'utf8')]).toEqual([['name'], 'quick']);
  });

  it('gives right answers with any bit of its file flipped, and mends it', async () => {
    const folder = scratchDir();
    await ask(folder);
    for (const offset of [0, 3, 8, ...fc.sample(fc.nat(70_000), { ...SEEDED, numRuns: 10 })]) {
      flipBit(`${folder}/name.refs`, offset);
      expect(await ask(folder)).toBeGreaterThan(0);
    }
    expect(await ask(folder)).toBe(0);
  });
});
