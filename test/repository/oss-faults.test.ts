import { once } from 'node:events';
import { createServer } from 'node:http';
import { buffer } from 'node:stream/consumers';
import { afterAll, beforeAll, describe, expect, it, onTestFinished } from 'vitest';
import { collect, KiB, MiB } from '../../core/index.js';
import { type Fault, type ProxiedRequest, randomFaults } from '../support/fault-proxy.js';
import { freePort, hasMinio, type S3Server, startMinio } from '../support/minio.js';
import { fastWorld, ossBackend, proxyTo } from '../support/oss.js';
import { scratchDir, seededBytes } from '../support/scratch.js';

const text = (value: string) => Buffer.from(value);
const isConditional = ({ headers, path }: ProxiedRequest) =>
  !path.includes('/.oss/') && ('if-match' in headers || 'if-none-match' in headers);

/** The given faults, in turn, for the requests that match. */
function inTurn(faults: Fault[], matches: (request: ProxiedRequest) => boolean = () => true) {
  return (request: ProxiedRequest) => (matches(request) ? faults.shift() : undefined);
}

function ignoreConditions({ headers }: ProxiedRequest) {
  if (!('if-match' in headers || 'if-none-match' in headers)) return undefined;
  return { status: 200, code: '' };
}

describe.runIf(hasMinio())('oss under faults', () => {
  let server: S3Server;
  beforeAll(async () => {
    server = await startMinio();
  });
  afterAll(() => server[Symbol.asyncDispose]());

  async function setUp(options = {}) {
    const proxy = await proxyTo(server);
    const direct = ossBackend(server);
    const open = (more = {}) =>
      ossBackend(server, direct.location, { s3Endpoint: proxy.endpoint, ...options, ...more });
    return { proxy, direct, open, backend: open() };
  }

  describe('reads', () => {
    it('takes one request for a cell, and one for a range', async () => {
      const { proxy, direct, backend } = await setUp();
      await direct.replaceCell('a.cell', text('value'), undefined);
      await backend.getCell('a.cell');
      await backend.get('a.cell', { range: { offset: 1, length: 2 } });
      expect(proxy.requests.map(({ method }) => method)).toEqual(['GET', 'GET']);
    });

    it('repeats a read that fails, is cut short or arrives damaged', async () => {
      const { proxy, direct, backend } = await setUp();
      await direct.put('a', text('the right bytes'));
      proxy.faultFor = inTurn(['fail', 'reset', 'cut', 'corrupt', { status: 500, code: 'InternalError' }]);
      expect(await backend.get('a')).toEqual(text('the right bytes'));
      expect(proxy.requests).toHaveLength(6);
    });

    it('does not take just any 404 for a missing key', async () => {
      const { proxy, direct, backend } = await setUp();
      await direct.put('a', text('here'));
      proxy.faultFor = inTurn([{ status: 404, code: '' }]);
      expect(await backend.get('a')).toEqual(text('here'));
    });

    it.each(['hang', 'stall'] as const)('sends a second request when the first one would %s', async (fault) => {
      const { proxy, direct, backend } = await setUp();
      await direct.put('a', text('the right bytes'));
      await backend.get('a');
      proxy.faultFor = inTurn([fault]);
      // The first request would time out only after six seconds.
      expect(await backend.get('a', { signal: AbortSignal.timeout(5000) })).toEqual(text('the right bytes'));
    });

    it('finds the range in the reply of a server that sent everything', async () => {
      const bytes = seededBytes(1, 300 * KiB);
      const rangeless = createServer((_, reply) => reply.end(bytes)).listen(await freePort(), '127.0.0.1');
      await once(rangeless, 'listening');
      onTestFinished(() => void rangeless.close());
      const backend = ossBackend(server, undefined, { s3Endpoint: `http://127.0.0.1:${rangeless.address().port}` });
      for (const range of [
        { offset: 100_000, length: 70_000 },
        { offset: 300 * KiB - 1, length: 9 },
        { offset: MiB, length: 9 },
      ]) {
        const expected = bytes.subarray(range.offset, range.offset + range.length);
        expect((await backend.get('a', { range }))!.equals(expected)).toBe(true);
      }
    });

    it('refuses a range other than the one asked for', async () => {
      const { proxy, direct, backend } = await setUp();
      await direct.put('a', text('0123456789'));
      const shifted: Fault = {
        rewrite: (_, headers) => {
          headers['content-range'] = 'bytes 5-7/10';
          return text('567');
        },
      };
      proxy.faultFor = inTurn([shifted]);
      expect(await backend.get('a', { range: { offset: 2, length: 3 } })).toEqual(text('234'));
    });

    it('resumes a broken stream where it stopped', async () => {
      const { proxy, direct, backend } = await setUp();
      const bytes = seededBytes(2, MiB);
      await direct.put('a', bytes);
      proxy.faultFor = inTurn(['cut', 'fail', 'cut', 'cut']);
      const stream = await backend.stream('a', { range: { offset: 7, length: 2 * MiB } });
      expect((await buffer(stream!)).equals(bytes.subarray(7))).toBe(true);
      expect(new Set(proxy.requests.map(({ headers }) => headers.range)).size).toBeGreaterThan(2);
    });

    it('resumes a stream that falls silent', async () => {
      const { proxy, direct, backend } = await setUp();
      await direct.put('a', seededBytes(2, MiB));
      proxy.faultFor = inTurn(['stall']);
      expect((await buffer((await backend.stream('a'))!)).equals(seededBytes(2, MiB))).toBe(true);
    });

    it.each(['replaced', 'deleted'])('fails a broken stream whose object was %s meanwhile', async (change) => {
      const { proxy, direct, backend } = await setUp();
      await direct.put('a', seededBytes(3, MiB));
      proxy.faultFor = inTurn(['cut']);
      const stream = await backend.stream('a');
      await (change === 'deleted' ? direct.delete(['a']) : direct.put('a', seededBytes(4, MiB)));
      await expect(buffer(stream!)).rejects.toMatchObject({ kind: 'unavailable', code: 'object-changed' });
    });

    it('stops a stalled stream when its reader leaves', async () => {
      const { proxy, direct, backend } = await setUp();
      await direct.put('a', seededBytes(3, MiB));
      proxy.faultFor = () => 'stall';
      const leaving = new AbortController();
      const reading = buffer((await backend.stream('a', { signal: leaving.signal }))!);
      leaving.abort();
      await expect(reading).rejects.toMatchObject({ name: 'AbortError' });
    });

    it('gives up on a store that stays away, and works again when it is back', async () => {
      const { proxy, direct, backend } = await setUp({ world: fastWorld(100) });
      await direct.put('a', text('a'));
      proxy.setOutage(true);
      await expect(backend.get('a')).rejects.toMatchObject({ kind: 'unavailable', code: 's3-unreachable' });
      proxy.setOutage(false);
      expect(await backend.get('a')).toEqual(text('a'));
    });
  });

  describe('conditional writes', () => {
    it.each<Fault>(['lose-reply', 'reset', { status: 409, code: 'ConditionalRequestConflict' }])(
      'wins once despite %j',
      async (fault) => {
        const { proxy, direct, backend } = await setUp();
        const faulty = <T>(write: () => Promise<T>) => {
          proxy.faultFor = inTurn([fault], isConditional);
          return write();
        };
        expect(await faulty(() => backend.create('a', text('a')))).toBe(true);
        expect(await faulty(() => backend.create('a', text('a')))).toBe(false);
        const first = await faulty(() => backend.replaceCell('a.cell', text('1'), undefined));
        const second = await faulty(() => backend.replaceCell('a.cell', text('2'), first));
        expect(await direct.getCell('a.cell')).toEqual({ bytes: text('2'), version: second });
      },
    );

    it('is not fooled by a damaged ETag', async () => {
      const { proxy, direct, backend } = await setUp();
      const version = await backend.replaceCell('a.cell', text('1'), undefined);
      proxy.faultFor = inTurn(['corrupt-etag', 'corrupt-etag'], ({ method }) => method === 'GET');
      expect(await backend.replaceCell('a.cell', text('2'), version)).toBeDefined();
      expect(await direct.get('a.cell')).toEqual(text('2'));
    });

    it('probes only before a conditional write, and only once for each node', async () => {
      const { proxy, open } = await setUp({ stateDir: scratchDir() });
      const probes = () => proxy.requests.filter(({ path }) => path.endsWith('/probe')).length;
      const first = open();
      await first.put('a', text('a'));
      await first.get('a');
      expect(probes()).toBe(0);
      await Promise.all([first.create('b', text('b')), first.create('c', text('c'))]);
      await open().create('d', text('d'));
      expect(probes()).toBe(3);
    });

    it.each([
      ['ignores', ignoreConditions],
      ['refuses', (request: ProxiedRequest) => ignoreConditions(request) && { status: 501, code: 'NotImplemented' }],
    ])('writes to a store that %s conditions only as its single writer', async (_, faultFor) => {
      const { proxy, direct, open } = await setUp({ stateDir: scratchDir() });
      proxy.faultFor = faultFor;
      await expect(open().create('a', text('a'))).rejects.toMatchObject({ code: 's3-no-conditional-writes' });
      expect(await direct.get('a')).toBeUndefined();

      const single = open({ singleWriter: true });
      expect(await Promise.all([single.create('a', text('1')), single.create('a', text('2'))])).toEqual([true, false]);
      const version = await single.replaceCell('a.cell', text('1'), undefined);
      expect(await single.replaceCell('a.cell', text('2'), version)).toBeDefined();
      expect(await single.replaceCell('a.cell', text('3'), version)).toBeUndefined();
      expect(await direct.get('a.cell')).toEqual(text('2'));
    });
  });

  describe('listings, deletions and staged writes', () => {
    const keys = ['k/0', 'k/1', 'k/2', 'k/3', 'k/4', 'k/5'];
    const replacing = (from: string | RegExp, to: string): Fault => ({
      rewrite: (body) => text(body.toString().replace(from, to)),
    });

    it('lists rightly although replies have a flipped bit', async () => {
      const { proxy, direct, backend } = await setUp({ world: fastWorld(3) });
      await Promise.all(keys.map((key) => direct.put(key, text(key))));
      const expected = await collect(direct.list('k/'));
      proxy.faultFor = inTurn([replacing('k/2<', 'k/3<')]);
      expect(await collect(backend.list('k/'))).toEqual(expected);
      proxy.faultFor = randomFaults(0.3, 1, ['corrupt']);
      for (let round = 0; round < 40; round++) {
        expect((await collect(backend.list('k/'))).map(({ key, size }) => [key, size])).toEqual(
          keys.map((key) => [key, 3]),
        );
      }
    });

    it('lists rightly when no two readings agree', async () => {
      const { proxy, direct, backend } = await setUp();
      await Promise.all(keys.map((key) => direct.put(key, text(key))));
      const faults = [
        replacing('k/1<', 'k/6<'),
        replacing('k/1<', 'k/7<'),
        replacing('k/1<', 'k/8<'),
        replacing('k/2<', 'k/9<'),
      ];
      proxy.faultFor = inTurn(faults, ({ isList }) => isList);
      expect((await collect(backend.list('k/'))).map(({ key }) => key)).toEqual(keys);
    });

    it('repeats the keys that failed inside a 200, and reports those that are denied', async () => {
      const { proxy, direct, backend } = await setUp();
      await Promise.all(keys.map((key) => direct.put(key, text(key))));
      const failing = (code: string) => replacing(/<Deleted>(.*?)<\/Deleted>/, `<Error>$1<Code>${code}</Code></Error>`);
      proxy.faultFor = inTurn([failing('InternalError')]);
      await backend.delete(keys);
      expect(proxy.requests).toHaveLength(2);
      expect(proxy.requests[1]!.requestBytes).toBeLessThan(proxy.requests[0]!.requestBytes);
      const checksums = Object.keys(proxy.requests[0]!.headers).filter((name) => /md5|checksum/.test(name));
      expect(checksums).toEqual(['content-md5']);
      proxy.faultFor = inTurn([failing('AccessDenied')]);
      await expect(backend.delete(keys)).rejects.toMatchObject({ code: 'access-denied' });
    });

    it("refuses a newer release's ticket as newer, and not as damaged", async () => {
      const { direct } = await setUp();
      await direct.put('.oss/staged/a', text('{"version": 2}'));
      await expect(collect(direct.listStaged())).rejects.toMatchObject({ code: 'newer-format' });
    });

    it("refuses to list a folder repository's files, whose names it would not see", async () => {
      const { direct } = await setUp();
      await direct.put('refs/a.cell.tags/head.cell', text('a ref'));
      expect(await collect(direct.list('refs/'))).toHaveLength(1);
      await direct.put('refs/a.tags/v1.cell/value.1-00', text('a file'));
      await expect(collect(direct.list('refs/'))).rejects.toMatchObject({ code: 'folder-layout' });
    });

    it('recognises a staged write that it completed without hearing so', async () => {
      const { proxy, direct, backend } = await setUp();
      const staged = await backend.stage('a', text('new'));
      proxy.faultFor = inTurn(['lose-reply'], ({ method }) => method === 'POST');
      expect(await backend.completeStaged(staged)).toBe(true);
      expect(await direct.get('a')).toEqual(text('new'));
    });

    it('stages rightly although replies have a flipped bit', async () => {
      const { proxy, direct, backend } = await setUp({ world: fastWorld(3) });
      proxy.faultFor = randomFaults(0.25, 2, ['corrupt']);
      for (let round = 0; round < 20; round++) {
        expect(await backend.completeStaged(await backend.stage('a', text(`round ${round}`)))).toBe(true);
        expect(await direct.get('a')).toEqual(text(`round ${round}`));
      }
    });
  });
});
