// Conditional writes made of appends, against a mock of Alibaba OSS.
import dns from 'node:dns';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import fc from 'fast-check';
import { afterAll, beforeAll, beforeEach, describe, expect, it, onTestFinished, vi } from 'vitest';
import { collect, KiB, MiB, realWorld } from '../../core/index.js';
import type { Backend } from '../../repository/backends/backend.js';
import { isAlibaba, parseBucketAddress } from '../../repository/backends/oss/address.js';
import { decodeLastEntry, encodeEntry, valueSizeOf } from '../../repository/backends/oss/alibaba/log-entry.js';
import { nativeBucket } from '../../repository/backends/oss/alibaba/native-bucket.js';
import { Bucket } from '../../repository/backends/oss/bucket.js';
import { AlibabaMock, type MockObject, type MockRequest } from '../support/alibaba-mock.js';
import { commandLine } from '../support/cli.js';
import { type Fault, randomFaults } from '../support/fault-proxy.js';
import { fastWorld, ossBackend, prefixOf, proxyTo, type Store } from '../support/oss.js';
import { scratchDir, seededBytes } from '../support/scratch.js';
import { keysOf, text } from './backend-contract.js';

const KEY = 'a.cell';
const KNOWN = { stillExists: true };
/** One of these fills a log. */
const filling = (seed: string | number): Buffer => seededBytes(seed, MiB);
const isAppend = ({ query }: Pick<MockRequest, 'query'>): boolean => query.has('append');

let mock: AlibabaMock;
let location: string;
beforeAll(async () => {
  mock = await AlibabaMock.start();
});
beforeEach(() => {
  location = mock.newLocation();
  mock.objects.clear();
  mock.beforeRequest = () => {};
});
afterAll(() => mock[Symbol.asyncDispose]());

const open = (settings = {}): Backend => ossBackend(mock, location, { world: fastWorld(10), ...settings });
const stored = (key: string): MockObject => mock.objects.get(prefixOf(location) + key)!;
const continuations = (): string[] => [...mock.objects.keys()].filter((key) => key.includes('/.oss/cells/'));

/** The backend as it is for any other store, and as 0.1.0 had it. */
function openGeneric(settings = {}): Backend {
  const { endpoint, region, credentials } = mock;
  return ossBackend({ endpoint, region, credentials } as Store, location, settings);
}

async function write(backend: Backend, ...values: Buffer[]): Promise<string | undefined> {
  let version = (await backend.getCell(KEY))?.version;
  for (const value of values) {
    version = await backend.replaceCell(KEY, value, version, KNOWN);
    expect(version).toBeDefined();
  }
  return version;
}

/** Holds the next request that matches, inside the store. Resolves, once it has come, to what lets it go on. */
function hold(matches: (request: MockRequest) => boolean): Promise<() => void> {
  return new Promise((onHeld) => {
    mock.beforeRequest = (request) => {
      if (!matches(request)) return;
      mock.beforeRequest = () => {};
      return new Promise<void>((release) => onHeld(release));
    };
  });
}

async function requestsOf(work: () => Promise<unknown>): Promise<string[]> {
  const methods: string[] = [];
  mock.beforeRequest = ({ method, key }) => key === '' || methods.push(method);
  await work();
  return methods;
}

async function abortAllStaged(backend: Backend): Promise<void> {
  for (const staged of await collect(backend.listStaged())) await backend.abortStaged(staged);
}

describe('an entry of a log', () => {
  const entries = fc.record({
    kind: fc.constantFrom('value' as const, 'pointer' as const),
    content: fc.oneof(fc.nat(2100), fc.integer({ min: 1021, max: 1025 })).map((size) => seededBytes(size, size)),
  });

  it('is read back from the end of any log, whose length tells the size of a small value', () => {
    const property = fc.property(fc.nat(3000), entries, (position, entry) => {
      const log = Buffer.concat([seededBytes(0, position), encodeEntry(entry, position)]);
      expect(decodeLastEntry(log)).toEqual(entry);
      const isTold = entry.kind === 'value' && entry.content.length < 1023;
      expect(valueSizeOf(log.length)).toBe(isTold ? entry.content.length : undefined);
    });
    fc.assert(property, { seed: 1 });
  });

  it('is no entry with a flipped bit or a missing end', () => {
    const property = fc.property(entries, fc.nat(), (entry, dice) => {
      const bytes = encodeEntry(entry, 0);
      const at = bytes.length - 1 - (dice % (entry.content.length + 44));
      expect(decodeLastEntry(bytes.subarray(0, at))).toBeUndefined();
      bytes.writeUInt8(bytes.readUInt8(at) ^ (1 << (dice % 8)), at);
      expect(decodeLastEntry(bytes)).toBeUndefined();
    });
    fc.assert(property, { seed: 2 });
  });
});

describe('a cell', () => {
  it('acts as one register for three processes that hold old versions, with replies lost', async () => {
    const proxy = await proxyTo(mock);
    proxy.faultFor = randomFaults(0.15, 3, ['lose-reply', 'reset', 'fail']);
    const backends = Array.from({ length: 3 }, () => open({ s3Endpoint: proxy.endpoint }));
    const step = fc.record({ by: fc.nat(2), readsFirst: fc.boolean(), size: fc.constantFrom(30, 20 * KiB, 600 * KiB) });
    let writes = 0;
    const property = fc.asyncProperty(fc.array(step, { minLength: 10, maxLength: 14 }), async (steps) => {
      const key = `${writes}.cell`;
      const held: Array<string | undefined> = [];
      let current: { version: string; size: number } | undefined;
      for (const { by, readsFirst, size } of steps) {
        if (readsFirst) held[by] = (await backends[by]!.getCell(key))?.version;
        if (readsFirst) expect(held[by]).toBe(current?.version);
        const version = await backends[by]!.replaceCell(key, seededBytes(writes++, size), held[by], KNOWN);
        expect(version !== undefined).toBe(held[by] === current?.version);
        if (version !== undefined) [held[by], current] = [version, { version, size }];
      }
      expect(await collect(open().list(key))).toMatchObject([{ size: current?.size }]);
    });
    await fc.assert(property, { seed: 3, numRuns: 6, endOnFailure: true });
  });

  it('takes one request to write, one to read, and none to list while its value is small', async () => {
    const backend = open();
    const version = await write(backend, text('1'));
    expect(await requestsOf(() => backend.replaceCell(KEY, text('22'), version, KNOWN))).toEqual(['POST']);
    expect(await requestsOf(() => open().getCell(KEY))).toEqual(['GET']);
    expect(await requestsOf(() => collect(backend.list('')))).toEqual([]);
  });

  it('stays small and cheap to read, however much has been written to it', async () => {
    await write(open(), ...Array.from({ length: 30 }, (_, n) => seededBytes(n, 400 * KiB)), text('last'));
    expect([...mock.objects.values()].reduce((sum, { bytes }) => sum + bytes.length, 0)).toBeLessThan(2.5 * MiB);
    const proxy = await proxyTo(mock);
    expect((await open({ s3Endpoint: proxy.endpoint }).getCell(KEY))?.bytes).toEqual(text('last'));
    expect(proxy.requests).toHaveLength(2);
    expect(proxy.replyBytes).toBeLessThanOrEqual(32 * KiB);
  });

  it('goes on in exactly one new log when racers find its log full', async () => {
    const version = await write(open(), filling(1), filling(2));
    const won = await Promise.all([0, 1, 2, 3].map((n) => open().replaceCell(KEY, text(`racer ${n}`), version)));
    expect(won.filter(Boolean)).toHaveLength(1);
    await abortAllStaged(open());
    expect(continuations()).toHaveLength(1);
    expect((await open().getCell(KEY))?.bytes).toEqual(text(`racer ${won.findIndex(Boolean)}`));
  });

  it.each<[string, Buffer[]]>([
    ['its first log', [text('1')]],
    ['a continuation', [filling(1), text('1')]],
    ['a full continuation', [filling(1), filling(2)]],
  ])('refuses an append to %s that arrives after the cell has moved on', async (_, values) => {
    const stalled = open();
    const version = await write(stalled, ...values);
    const held = hold(isAppend);
    const late = stalled.replaceCell(KEY, text('late'), version, KNOWN);
    const release = await held;
    await write(open(), filling(3), filling(4), text('2'));
    release();
    expect(await late).toBeUndefined();
    expect((await open().getCell(KEY))?.bytes).toEqual(text('2'));
  });

  it('is read although its continuation is replaced between the two requests', async () => {
    const writer = open();
    const version = await write(writer, filling(1), filling(2));
    let replaced: Promise<unknown> | undefined;
    mock.beforeRequest = ({ method, key }) => {
      if (method !== 'GET' || !key.includes('/.oss/cells/')) return;
      replaced ??= writer.replaceCell(KEY, text('newer'), version, KNOWN);
      return replaced;
    };
    expect((await open().getCell(KEY))?.bytes).toEqual(text('newer'));
  });

  it('keeps from prune a continuation whose pointer is on its way, and leaves none once deleted', async () => {
    const version = await write(open(), filling(1));
    const held = hold((request) => isAppend(request) && request.key.endsWith(KEY));
    const writing = open().replaceCell(KEY, text('next'), version);
    const release = await held;
    await abortAllStaged(open());
    release();
    expect(await open().getCell(KEY)).toEqual({ version: await writing, bytes: text('next') });
    await open().delete([KEY]);
    await abortAllStaged(open());
    expect(continuations()).toEqual([]);
  });
});

describe('a write whose reply is lost', () => {
  it.each<Fault>(['lose-reply', 'reset'])('lands once despite %j, and knows it', async (fault) => {
    const proxy = await proxyTo(mock);
    const backend = open({ s3Endpoint: proxy.endpoint });
    let appends = 0;
    proxy.faultFor = (request) => (isAppend(request) && appends++ % 2 === 0 ? fault : undefined);
    expect([await backend.create('a', text('a')), await backend.create('a', text('a'))]).toEqual([true, false]);
    expect(stored('a').bytes).toEqual(text('a'));
    await write(backend, text('first'), text('second'));
    expect(
      stored(KEY)
        .bytes.toString()
        .match(/first|second/g),
    ).toEqual(['first', 'second']);
  });

  it('knows that it won, although another has replaced its value since', async () => {
    const proxy = await proxyTo(mock);
    const backend = open({ s3Endpoint: proxy.endpoint });
    const version = await write(backend, text('first'));
    const faults: Fault[] = ['lose-reply'];
    proxy.faultFor = () => faults.shift();
    const firstLength = stored(KEY).bytes.length;
    const held = hold(() => stored(KEY).bytes.length > firstLength);
    const writing = backend.replaceCell(KEY, text('ours'), version, KNOWN);
    const release = await held;
    await write(open(), text('theirs'));
    release();
    expect(await writing).toBeDefined();
    expect((await backend.getCell(KEY))?.bytes).toEqual(text('theirs'));
  });
});

describe('damage', () => {
  it.each<[string, Buffer[], () => unknown]>([
    ['a torn entry', [text('1'), text('2')], () => (stored(KEY).bytes = stored(KEY).bytes.subarray(0, -9))],
    ['a lost continuation', [filling(1), text('2')], () => mock.objects.delete(continuations()[0]!)],
    ['a spoiled pointer', [filling(1), text('2')], () => stored(KEY).bytes.fill(7, stored(KEY).bytes.length - 4)],
  ])('never shows an older value for %s, and is mended by a write', async (_, values, spoil) => {
    await write(open(), ...values);
    spoil();
    expect((await open().getCell(KEY))?.bytes).toHaveLength(0);
    expect(await keysOf(open(), '')).toEqual([KEY]);
    expect(await collect(open().listStaged())).toEqual([]);
    await write(open(), text('mended'));
    expect((await open().getCell(KEY))?.bytes).toEqual(text('mended'));
  });

  it('names a log that another tool has copied or written over', async () => {
    const version = await write(open(), text('1'));
    stored(KEY).type = 'Normal';
    await expect(open().replaceCell(KEY, text('2'), version)).rejects.toMatchObject({ code: 'oss-layout' });
    await open().put(KEY, text('anything'));
    await expect(open().getCell(KEY)).rejects.toMatchObject({ code: 'damaged-object' });
  });
});

describe('a repository', () => {
  it('that was stored with plain cells is read by anyone, and written only by a single writer', async () => {
    const earlier = openGeneric({ singleWriter: true });
    await earlier.create('config', text('config'));
    const version = await write(earlier, text('plain'));
    expect(await open().getCell(KEY)).toMatchObject({ bytes: text('plain'), version });
    expect(await collect(open().list(KEY))).toMatchObject([{ size: 5 }]);
    await earlier.delete(['config']);
    await expect(open().replaceCell('new.cell', text('1'), undefined)).rejects.toMatchObject({
      code: 's3-no-conditional-writes',
      hint: expect.stringContaining('copy --all'),
    });
    await write(open({ singleWriter: true }), text('still plain'));
    expect((await earlier.getCell(KEY))?.bytes).toEqual(text('still plain'));
  });

  it('that a single writer made serves several once it is copied', async () => {
    const home = scratchDir();
    const { ok, run } = commandLine(home, mock.environment());
    const [disk, target] = [seededBytes(1, 64 * KiB), mock.newLocation()];
    writeFileSync(join(home, 'disk'), disk);
    await ok('--repo', location, '--single-writer', 'import', '--name', 'a', '--disk-file', join(home, 'disk'));
    expect((await run('--repo', location, 'tag', 'a', 'b')).stderr).toContain('made for a single writer');
    // The source has plain cells, so any provider can read it.
    await ok(
      '--repo',
      location,
      '--s3-provider',
      'generic',
      'copy',
      '--all',
      '--to',
      target,
      '--to-s3-provider',
      'alibaba',
    );
    await Promise.all(['b', 'c'].map((name) => ok('--repo', target, 'tag', 'a', name)));
    expect((await ok('--repo', target, 'cat', 'c', 'disk')).bytes.equals(disk)).toBe(true);
  });

  it('that has logs keeps them for a single writer, and is refused without the provider', async () => {
    await write(open(), text('1'));
    await write(open({ singleWriter: true }), text('2'));
    expect(stored(KEY).type).toBe('Appendable');
    await expect(openGeneric().getCell(KEY)).rejects.toMatchObject({ code: 'oss-layout' });
  });

  it('is not written in a newer layout', async () => {
    await open().put('.oss/cell-logs', text('{"version":2}'));
    await expect(open().create('a', text('a'))).rejects.toMatchObject({ code: 'newer-format' });
  });

  it('is not begun on a store that takes an append at any position', async () => {
    mock.beforeRequest = ({ key, query }) => query.set('position', String(mock.objects.get(key)?.bytes.length ?? 0));
    await expect(open({ world: fastWorld(200) }).create('a', text('a'))).rejects.toMatchObject({ code: 's3-garbled' });
    expect([stored('a'), stored('.oss/cell-logs')]).toEqual([undefined, undefined]);
  });
});

describe('addressing', () => {
  it('signs for a bucket in the host name, with a session token and a prefix that needs escaping', async () => {
    const lookup = vi
      .spyOn(dns, 'lookup')
      .mockImplementation((_, __, give) => give(null, [{ address: '127.0.0.1', family: 4 }]));
    onTestFinished(() => lookup.mockRestore());
    location += '/sp ace+ü(1)&%41*';
    const seen = new Set<unknown>();
    mock.beforeRequest = ({ isNative, headers }) =>
      isNative && seen.add(headers['x-oss-security-token']).add(headers.host);
    const { port } = new URL(mock.endpoint);
    const credentials = { ...mock.credentials, sessionToken: 'token' };
    await write(open({ s3Endpoint: `http://oss.localhost:${port}`, credentials }), text('1'), text('2'));
    expect([...seen]).toEqual(['token', `snapshots.oss.localhost:${port}`]);
  });

  it("knows Alibaba's endpoints, and appends through the one without s3. in front", () => {
    const s3Endpoint = 'https://s3.oss-cn-hangzhou-internal.aliyuncs.com';
    expect(isAlibaba({ s3Endpoint })).toBe(true);
    for (const other of [{}, { s3Endpoint: 'https://notaliyuncs.com' }, { s3Endpoint, s3Provider: 'generic' as const }])
      expect(isAlibaba(other)).toBe(false);
    // Making a bucket sends no request.
    const address = parseBucketAddress('s3://b-1', { s3Endpoint, s3Region: 'oss-cn-hangzhou' });
    const { endpoint, region } = nativeBucket(new Bucket(address, async () => mock.credentials, realWorld)).address;
    expect([endpoint.host, region]).toEqual(['oss-cn-hangzhou-internal.aliyuncs.com', 'cn-hangzhou']);
  });
});

it('names versioning as the cause when a key that was deleted takes no append', async () => {
  mock.deleteMarkers.add(prefixOf(location) + KEY);
  await expect(open().replaceCell(KEY, text('again'), undefined)).rejects.toMatchObject({
    code: 's3-condition',
    hint: expect.stringContaining('versioning'),
  });
});
