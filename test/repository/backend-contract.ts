// What every backend must do, on any store.
import { buffer } from 'node:stream/consumers';
import { expect, it } from 'vitest';
import { collect, KiB } from '../../core/index.js';
import type { Backend } from '../../repository/backends/backend.js';
import { AlibabaBackend } from '../../repository/backends/oss/alibaba/alibaba-backend.js';
import { seededBytes } from '../support/scratch.js';

/** Makes an empty store, and gives a function that opens it as one more process would. */
type NewStore = () => Promise<() => Backend>;

export const text = (value: string): Buffer => Buffer.from(value);
export const keysOf = async (backend: Backend, prefix: string): Promise<string[]> =>
  (await collect(backend.list(prefix))).map(({ key }) => key).sort();

export function backendContract(newStore: NewStore): void {
  const newBackend = async () => (await newStore())();

  it('gives back what was put, and nothing for a missing key', async () => {
    const backend = await newBackend();
    expect(await backend.get('a/b')).toBeUndefined();
    expect(await backend.stream('a/b')).toBeUndefined();
    expect(await backend.get('a/b', { range: { offset: 5, length: 0 } })).toBeUndefined();
    for (const bytes of [seededBytes(1, 700 * KiB), text('shorter'), Buffer.alloc(0)]) {
      await backend.put('a/b', bytes);
      expect((await backend.get('a/b'))!.equals(bytes)).toBe(true);
      expect((await buffer((await backend.stream('a/b'))!)).equals(bytes)).toBe(true);
    }
    expect(await backend.get('a/b', { range: { offset: 0, length: 9 } })).toHaveLength(0);
  });

  it('cuts a range short at the end of the object', async () => {
    const backend = await newBackend();
    const bytes = seededBytes(2, 1000);
    await backend.put('object', bytes);
    for (const offset of [0, 1, 999, 1000, 5000]) {
      for (const length of [0, 1, 999, 2000]) {
        const range = { offset, length };
        const expected = bytes.subarray(offset, offset + length);
        expect(await backend.get('object', { range })).toEqual(expected);
        expect(await buffer((await backend.stream('object', { range }))!)).toEqual(expected);
      }
    }
  });

  it('goes on working after streams are abandoned', async () => {
    const backend = await newBackend();
    await backend.put('large', seededBytes(3, 2048 * KiB));
    for (let round = 0; round < 20; round++) for await (const _ of (await backend.stream('large'))!) break;
    expect(await backend.get('large')).toHaveLength(2048 * KiB);
  });

  it('lets exactly one of eight racers create a key', async () => {
    const open = await newStore();
    const won = await Promise.all(Array.from({ length: 8 }, (_, n) => open().create('once', text(`racer ${n}`))));
    expect(won.filter(Boolean)).toHaveLength(1);
    expect(await open().get('once')).toEqual(text(`racer ${won.indexOf(true)}`));
    expect(await open().create('once', text(`racer ${won.indexOf(true)}`))).toBe(false);
  });

  it('replaces a cell only at the version that was read', async () => {
    const backend = await newBackend();
    expect(await backend.getCell('x/a.cell')).toBeUndefined();
    const first = await backend.replaceCell('x/a.cell', text('1'), undefined);
    expect(await backend.getCell('x/a.cell')).toMatchObject({ bytes: text('1'), version: first });
    expect(await backend.replaceCell('x/a.cell', text('2'), undefined)).toBeUndefined();
    const second = await backend.replaceCell('x/a.cell', text('3'), first);
    expect(await backend.replaceCell('x/a.cell', text('4'), first)).toBeUndefined();
    expect(await backend.getCell('x/a.cell')).toMatchObject({ bytes: text('3'), version: second });
  });

  it('does not bring back a deleted cell for a writer that had read it', async () => {
    const backend = await newBackend();
    const version = await backend.replaceCell('a.cell', text('1'), undefined);
    await backend.delete(['a.cell']);
    expect(await backend.replaceCell('a.cell', text('2'), version)).toBeUndefined();
    expect(await backend.getCell('a.cell')).toBeUndefined();
    expect(await backend.replaceCell('a.cell', text('3'), undefined)).toBeDefined();
  });

  it('lets exactly one of eight racers replace a cell, round after round', async () => {
    const open = await newStore();
    const racers = Array.from({ length: 8 }, open);
    let version: string | undefined;
    for (let round = 0; round < 4; round++) {
      const won = await Promise.all(
        racers.map((racer, n) => racer.replaceCell('a.cell', text(`${round}/${n}`), version)),
      );
      expect(won.filter(Boolean)).toHaveLength(1);
      version = won.find(Boolean);
      expect(await open().getCell('a.cell')).toMatchObject({
        bytes: text(`${round}/${won.indexOf(version)}`),
        version,
      });
    }
  });

  it('shows each process at once what another has written or deleted, whatever it saw before', async () => {
    const open = await newStore();
    const [writer, reader] = [open(), open()];
    const seen = async (): Promise<unknown[]> => [
      (await reader.get('a/b/object'))?.toString(),
      (await reader.getCell('a/b/c.cell'))?.bytes.toString(),
      (await collect(reader.list('a/'))).map(({ size }) => size),
    ];
    await writer.put('other', text('other'));
    for (const round of ['x', 'y']) {
      expect(await seen()).toEqual([undefined, undefined, []]);
      let version: string | undefined;
      for (const value of [round, round.repeat(2)]) {
        await writer.put('a/b/object', text(value));
        version = await writer.replaceCell('a/b/c.cell', text(value), version);
        expect(await seen()).toEqual([value, value, [value.length, value.length]]);
      }
      await writer.delete(['a/b/object', 'a/b/c.cell']);
    }
  });

  it('deletes a key that it had found absent before another process wrote it', async () => {
    const open = await newStore();
    const [writer, collector] = [open(), open()];
    await writer.put('a/other', text('other'));
    await collector.delete(['a/object', 'a/b.cell']);
    await writer.put('a/object', text('object'));
    await writer.replaceCell('a/b.cell', text('cell'), undefined);
    await collector.delete(['a/object', 'a/b.cell']);
    expect(await keysOf(writer, '')).toEqual(['a/other']);
  });

  it('refuses a version from before a cell was deleted and made again', async () => {
    const open = await newStore();
    const [stalled, other] = [open(), open()];
    const version = await stalled.replaceCell('a.cell', text('1'), undefined);
    await other.delete(['a.cell']);
    await other.replaceCell('a.cell', text('2'), undefined);
    expect(await stalled.replaceCell('a.cell', text('3'), version)).toBeUndefined();
    expect((await stalled.getCell('a.cell'))?.bytes).toEqual(text('2'));
  });

  it('loses no change of four processes that read and replace one cell', async () => {
    const open = await newStore();
    const add = async (backend: Backend, letter: string): Promise<void> => {
      for (let added = 0; added < 5; ) {
        const cell = await backend.getCell('a.cell');
        const [value, entry] = [String(cell?.bytes ?? ''), `${letter}${added} `];
        // A write whose reply was lost may have won although it says otherwise.
        if (value.includes(entry) || (await backend.replaceCell('a.cell', text(value + entry), cell?.version))) added++;
      }
    };
    await Promise.all([...'abcd'].map((letter) => add(open(), letter)));
    expect(new Set(String((await open().getCell('a.cell'))?.bytes).match(/\w+/g)).size).toBe(20);
  });

  it('hides a staged write until it is completed', async () => {
    const backend = await newBackend();
    await backend.put('packs/a', text('old'));
    const staged = await backend.stage('packs/a', text('new'));
    expect(await backend.get('packs/a')).toEqual(text('old'));
    expect(await keysOf(backend, '')).toEqual(['packs/a']);
    expect(await backend.completeStaged(staged)).toBe(true);
    await backend.abortStaged(staged);
    expect(await backend.get('packs/a')).toEqual(text('new'));
    expect(await collect(backend.listStaged())).toEqual([]);
  });

  it('lets another process find and abort a staged write', async () => {
    const open = await newStore();
    const [writer, collector] = [open(), open()];
    await writer.put('packs/a', text('old'));
    const staged = await writer.stage('packs/a', text('new'));
    const found = await collect(collector.listStaged());
    expect(found).toMatchObject([{ token: staged.token }]);
    await collector.abortStaged(found[0]!);
    expect(await writer.completeStaged(staged)).toBe(false);
    expect(await writer.get('packs/a')).toEqual(text('old'));
    expect(await collect(collector.listStaged())).toEqual([]);
  });

  it('lists a cell with the stamp of its value, which changes with every write, or with none', async () => {
    const backend = await newBackend();
    const stamps: string[] = [];
    let version: string | undefined;
    for (const value of ['one', 'two', 'six']) {
      version = await backend.replaceCell('a.cell', text(value), version);
      const [{ stamp }] = await collect(backend.list('a'));
      expect((await backend.getCell('a.cell'))?.stamp).toBe(stamp);
      if (stamp !== undefined) stamps.push(stamp);
    }
    expect(new Set(stamps).size).toBe(backend instanceof AlibabaBackend ? stamps.length : 3);
  });

  it('lists objects and cells by any prefix, with sizes and times by its own clock', async () => {
    const backend = await newBackend();
    expect(await keysOf(backend, '')).toEqual([]);
    const beforeMs = await backend.nowMs();
    const keys = ['a.b', 'a/b+c', 'a/c/d', 'a/e@Tag_1', 'ab', 'b'];
    for (const key of keys) await backend.put(key, text(key));
    await backend.replaceCell('a/f.cell', text('a/f.cell'), undefined);
    expect(await keysOf(backend, 'a/')).toEqual(['a/b+c', 'a/c/d', 'a/e@Tag_1', 'a/f.cell']);
    expect(await keysOf(backend, 'a/c')).toEqual(['a/c/d']);
    expect(await keysOf(backend, 'none/')).toEqual([]);
    const afterMs = await backend.nowMs();
    const all = await collect(backend.list(''));
    expect(all).toHaveLength(7);
    for (const { key, size, modifiedMs } of all) {
      expect(size).toBe(key.length);
      expect(modifiedMs).toBeGreaterThanOrEqual(beforeMs - 1000);
      expect(modifiedMs).toBeLessThanOrEqual(afterMs + 1000);
    }
  });

  it('deletes few or many keys, absent ones among them', async () => {
    const backend = await newBackend();
    const keys = Array.from({ length: 10 }, (_, n) => `d/${n}`);
    await Promise.all(keys.map((key) => backend.put(key, text(key))));
    await backend.delete([]);
    await backend.delete(['d/0', 'absent']);
    await backend.delete([...keys.slice(2), 'd/absent']);
    expect(await keysOf(backend, '')).toEqual(['d/1']);
  });

  it('does nothing for a caller that has left', async () => {
    const backend = await newBackend();
    const signal = AbortSignal.abort();
    await expect(backend.put('a', text('a'), { signal })).rejects.toMatchObject({ name: 'AbortError' });
    expect(await backend.get('a')).toBeUndefined();
  });
}
