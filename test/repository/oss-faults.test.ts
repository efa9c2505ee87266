import { once } from 'node:events';
import { writeFileSync } from 'node:fs';
import { createServer, type RequestListener } from 'node:http';
import { join } from 'node:path';
import { buffer } from 'node:stream/consumers';
import { setTimeout as delay } from 'node:timers/promises';
import { afterAll, beforeAll, describe, expect, it, onTestFinished, vi } from 'vitest';
import { collect, KiB, MiB } from '../../core/index.js';
import { defaultCredentials } from '../../repository/backends/oss/credentials.js';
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

  describe('bounds', () => {
    async function storeThat(answer: RequestListener) {
      const store = createServer(answer).listen(0, '127.0.0.1');
      await once(store, 'listening');
      onTestFinished(() => void store.close().closeAllConnections());
      const s3Endpoint = `http://127.0.0.1:${store.address().port}`;
      return ossBackend(server, `s3://${server.bucket}/p`, { s3Endpoint, world: fastWorld(100) });
    }

    function fakeTimers(...toFake: Array<'setInterval' | 'clearInterval' | 'setTimeout'>) {
      vi.useFakeTimers({ toFake });
      onTestFinished(() => void vi.useRealTimers());
    }

    it.each([200, 500])('stops reading a %d whose body has no end', async (status) => {
      const backend = await storeThat((_, reply) => {
        const more = () => reply.write(Buffer.alloc(MiB));
        reply.writeHead(status).on('drain', more);
        more();
      });
      await expect(backend.put('a', text('a'))).rejects.toMatchObject({ code: 's3-garbled' });
    });

    it('does not take an object of 2 GiB into memory', async () => {
      const backend = await storeThat((_, reply) => reply.writeHead(200, { 'content-length': 2 ** 31 }).write('a'));
      await expect(backend.get('a')).rejects.toMatchObject({ code: 'damaged-object' });
    });

    it('gives up on a reply that trickles and is never silent', async () => {
      fakeTimers('setInterval', 'clearInterval');
      const backend = await storeThat(async ({ headers }, reply) => {
        const first = Number(/\d+/.exec(headers.range ?? '0'));
        const range = `bytes ${first}-${MiB - 1}/${MiB}`;
        reply.writeHead(206, { 'content-length': MiB - first, 'content-range': range });
        while (!reply.destroyed && vi.isFakeTimers()) {
          vi.advanceTimersByTime(5000);
          reply.write('a');
          await delay(10);
        }
      });
      await expect(backend.get('a')).rejects.toMatchObject({ code: 's3-unreachable' });
      await expect(backend.stream('a').then((stream) => buffer(stream!))).rejects.toMatchObject({
        code: 's3-unreachable',
      });
    });

    it.each([
      ['no key', ''],
      [
        'the same key',
        '<Contents><Key>p/a</Key><Size>1</Size><LastModified>2020-01-01T00:00:00Z</LastModified></Contents>',
      ],
    ])('gives up on a listing that brings %s for ever', async (_, contents) => {
      const more = '<IsTruncated>true</IsTruncated><NextContinuationToken>t</NextContinuationToken>';
      const backend = await storeThat((_, reply) =>
        reply.end(`<ListBucketResult>${more}${contents}</ListBucketResult>`),
      );
      await expect(collect(backend.list(''))).rejects.toMatchObject({ code: 's3-garbled' });
    });

    it('stops waiting for credentials when its caller leaves', async () => {
      const backend = ossBackend(server, undefined, { credentials: new Promise(() => {}) });
      await expect(backend.get('a', { signal: AbortSignal.timeout(50) })).rejects.toMatchObject({
        name: 'TimeoutError',
      });
    });

    it('stops waiting for a credential helper that does not answer', async () => {
      const config = join(scratchDir(), 'config');
      const keys = JSON.stringify({ Version: 1, AccessKeyId: 'a', SecretAccessKey: 'b' });
      writeFileSync(config, `[profile slow]\ncredential_process = sleep 2 && echo '${keys}'\n`);
      vi.stubEnv('AWS_CONFIG_FILE', config).stubEnv('AWS_SHARED_CREDENTIALS_FILE', '/dev/null');
      onTestFinished(() => void vi.unstubAllEnvs());
      fakeTimers('setTimeout');
      const credentials = defaultCredentials('us-east-1', 'slow');
      const waiting = credentials();
      vi.advanceTimersByTime(60_000);
      await expect(waiting).rejects.toMatchObject({ code: 's3-no-credentials' });
      expect(await credentials()).toMatchObject({ accessKeyId: 'a' });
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
        expect(await direct.getCell('a.cell')).toMatchObject({ bytes: text('2'), version: second });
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

    it('keeps the turn of a single writer whose caller has left until the store has answered', async () => {
      const { proxy, direct, open } = await setUp();
      proxy.faultFor = ignoreConditions;
      const single = open({ singleWriter: true });
      const version = await single.replaceCell('a.cell', text('first'), undefined);
      const isLate = ({ method, requestBytes }: ProxiedRequest) => method === 'PUT' && requestBytes > 0;
      proxy.resetCounts();
      proxy.delayMs = 500;
      const leaving = new AbortController();
      const late = single.replaceCell('a.cell', text('late'), version, { signal: leaving.signal });
      await vi.waitUntil(() => proxy.requests.some(isLate), { timeout: 20_000, interval: 5 });
      proxy.delayMs = 0;
      leaving.abort();
      await expect(late).rejects.toMatchObject({ name: 'AbortError' });
      expect(await single.replaceCell('a.cell', text('next'), version)).toBeUndefined();
      expect(await direct.get('a.cell')).toEqual(text('late'));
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

    it.each([
      { status: 400, code: 'InvalidArgument' },
      { status: 400, code: 'NotImplemented' },
      { status: 501, code: 'NotImplemented' },
    ])('deletes one by one where DeleteObjects gets %j, and stops asking', async (refusal) => {
      const { proxy, direct, backend } = await setUp({ world: fastWorld(10) });
      proxy.faultFor = ({ query }) => (query.has('delete') ? refusal : undefined);
      for (let round = 0; round < 2; round++) {
        proxy.resetCounts();
        await Promise.all(keys.map((key) => direct.put(key, text(key))));
        await backend.delete(keys);
        expect(await collect(direct.list('k/'))).toEqual([]);
      }
      expect(proxy.requests.map(({ method }) => method)).toEqual(keys.map(() => 'DELETE'));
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
