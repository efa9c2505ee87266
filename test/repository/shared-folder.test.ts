// What a network file system does that a local one does not.
import { mkdirSync, writeFileSync } from 'node:fs';
import * as fs from 'node:fs/promises';
import { expect, onTestFinished, test, vi } from 'vitest';
import { collect } from '../../core/index.js';
import { PosixBackend } from '../../repository/index.js';
import { scratchDir } from '../support/scratch.js';

vi.mock('node:fs/promises', { spy: true });
const real = await vi.importActual<typeof fs>('node:fs/promises');
const text = (value: string) => Buffer.from(value);

/** As when the reply to each call is lost: the caller gets the answer to the second request. */
function sendTwice() {
  for (const [name, call] of Object.entries({ rename: fs.rename, link: fs.link, mkdir: fs.mkdir })) {
    vi.mocked(call).mockImplementation((...args) => real[name](...args).then(() => real[name](...args)));
    onTestFinished(() => void vi.mocked(call).mockReset());
  }
}

test('reads an object again when NFS says that its open file has been replaced', async () => {
  const backend = new PosixBackend(scratchDir());
  await backend.put('pack', Buffer.from('frames'));
  const file = await fs.open(import.meta.filename);
  const read = vi.spyOn(Object.getPrototypeOf(file), 'read');
  await file.close();
  onTestFinished(() => read.mockRestore());
  read.mockRejectedValueOnce(Object.assign(new Error('stale file handle'), { code: 'ESTALE' }));
  expect(String(await backend.get('pack', { range: { offset: 1, length: 3 } }))).toBe('ram');
  expect(read).toHaveBeenCalledTimes(2);
});

test('lists a tree that is too large to hold, each key once', async () => {
  const folder = scratchDir();
  const keys = Array.from({ length: 5100 }, (_, at) => `top/large/${at % 3}/${at}`).concat('top/small/a');
  for (const below of ['large/0', 'large/1', 'large/2', 'small'])
    mkdirSync(`${folder}/top/${below}`, { recursive: true });
  for (const key of keys) writeFileSync(`${folder}/${key}`, '');
  const listed = await collect(new PosixBackend(folder).list('top/'));
  expect(listed.map(({ key }) => key).sort()).toEqual(keys.sort());
});

test('recognises its own write when NFS sends a rename, a link or a mkdir twice', async () => {
  const backend = new PosixBackend(scratchDir());
  sendTwice();
  await backend.put('a/put', text('first'));
  expect(await backend.completeStaged(await backend.stage('a/put', text('second')))).toBe(true);
  expect(await backend.get('a/put')).toEqual(text('second'));

  expect(await backend.create('b/created', text('same'))).toBe(true);
  expect(await backend.create('b/created', text('same'))).toBe(false);

  const first = await backend.replaceCell('c/d.cell', text('first'), undefined);
  expect(await backend.getCell('c/d.cell')).toMatchObject({ bytes: text('first'), version: first });
  expect(await backend.replaceCell('c/d.cell', text('late'), undefined)).toBeUndefined();
  const second = await backend.replaceCell('c/d.cell', text('second'), first);
  expect(await backend.getCell('c/d.cell')).toMatchObject({ bytes: text('second'), version: second });

  await backend.delete(['c/d.cell']);
  expect(await backend.getCell('c/d.cell')).toBeUndefined();
  expect(await collect(backend.listStaged())).toEqual([]);
});

test('does not take another write for its own when prune has aborted it', async () => {
  const backend = new PosixBackend(scratchDir());
  await backend.put('pack', text('old'));
  const abortFirst = () =>
    vi.mocked(fs.rename).mockImplementationOnce(async (from, to) => {
      await real.rm(from);
      return real.rename(from, to);
    });
  abortFirst();
  await expect(backend.put('pack', text('new'))).rejects.toMatchObject({ code: 'write-aborted' });
  const staged = await backend.stage('pack', text('old'));
  abortFirst();
  expect(await backend.completeStaged(staged)).toBe(false);
});

test.each(['EIO', 'ETIMEDOUT', 'ENOTCONN'])('takes %s from a soft mount for an outage', async (code) => {
  const backend = new PosixBackend(scratchDir());
  for (const call of [() => backend.get('a'), () => backend.nowMs()]) {
    vi.mocked(fs.open).mockRejectedValueOnce(Object.assign(new Error(code), { code }));
    await expect(call()).rejects.toMatchObject({ kind: 'unavailable', code: 'io-error' });
  }
});

test('never takes a stale handle for a cell or a folder that is gone', async () => {
  const backend = new PosixBackend(scratchDir());
  await backend.replaceCell('refs/a/b.cell', text('value'), undefined);
  const stale = Object.assign(new Error('stale file handle'), { code: 'ESTALE' });
  onTestFinished(() => void vi.mocked(fs.readdir).mockReset());
  for (const call of [() => backend.getCell('refs/a/b.cell'), async () => (await collect(backend.list('refs/')))[0]]) {
    vi.mocked(fs.readdir).mockReset().mockRejectedValueOnce(stale);
    expect(await call()).toBeDefined();
    vi.mocked(fs.readdir).mockRejectedValue(stale);
    await expect(call()).rejects.toMatchObject({ kind: 'unavailable', code: 'io-error' });
  }
});
