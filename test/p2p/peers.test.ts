import { once } from 'node:events';
import { existsSync, mkdirSync, readdirSync, readFileSync, utimesSync, writeFileSync } from 'node:fs';
import { createServer, type RequestListener } from 'node:http';
import { join } from 'node:path';
import { buffer } from 'node:stream/consumers';
import { beforeAll, describe, expect, it, onTestFinished, vi } from 'vitest';
import { openForeignCache, pullSnapshot, storeHotSet, streamPart } from '../../cache/index.js';
import { blake3Hex, collect, KiB, loadSettings, MiB } from '../../core/index.js';
import { decodeHotSetHead, encodeHotSet, hotSetHeadBytes, type SnapshotRecord } from '../../formats/index.js';
import { openNode as openStorage, servePeers } from '../../node/index.js';
import { ClusterKey } from '../../p2p/cluster-key.js';
import { Holders } from '../../p2p/holders.js';
import { IrohChannel } from '../../p2p/iroh-channel.js';
import { ownerOf, peerAt, rangeUnit } from '../../p2p/peer-choice.js';
import { PeerClient } from '../../p2p/peer-client.js';
import { decryptDocument, encryptPiece, FETCH_REQUEST, HEARTBEAT, joinFrames } from '../../p2p/protocol.js';
import { fetchSegment, hotSetKey, Repository } from '../../repository/index.js';
import { openNode, replay, scattered, WatchedBackend } from '../cache/fixture.js';
import { enterOwnHost } from '../runtime/own-host.js';
import { commandLine } from '../support/cli.js';
import { commitDisk, folderRepository } from '../support/histories.js';
import { freePort } from '../support/minio.js';
import { hasPrograms, hasRoot } from '../support/requirements.js';
import { scratchDir, seededBytes } from '../support/scratch.js';

const SECRET = 'the secret of this test';
const key = new ClusterKey({ p2pSecret: SECRET });
const LIMITS = { silenceMs: 20_000, waitMs: 20_000, transferMs: 20_000, maxBytes: MiB };

async function setUp(bytes = 8 * MiB) {
  const origin = folderRepository();
  const disk = seededBytes('disk', bytes);
  const record = await commitDisk(origin, 'app', disk);
  const touches = scattered(100, bytes / 4096);
  await storeHotSet(openNode(origin).cache, record, touches);
  const backends: WatchedBackend[] = [];

  function node(flags: Record<string, string> = {}) {
    const environment = { SNAPYARD_HOME: scratchDir(), SNAPYARD_P2P: 'on', SNAPYARD_P2P_SECRET: SECRET };
    const settings = loadSettings({ repo: origin.backend.location, logLevel: 'silent', ...flags }, environment);
    const backend = new WatchedBackend(origin.backend.location);
    backends.push(backend);
    const serve = async () => {
      const service = (await servePeers(await openStorage(settings, new Repository(backend)), '127.0.0.1'))!;
      onTestFinished(() => service[Symbol.asyncDispose]());
      return service;
    };
    const open = async (repository = new Repository(backend)) => {
      const cache = await (await openStorage(settings, repository)).cache();
      onTestFinished(() => cache[Symbol.asyncDispose]());
      return cache;
    };
    const readAll = async (snapshot: SnapshotRecord = record) =>
      Buffer.concat(await collect(streamPart(await open(), snapshot, 'disk')));
    return { settings, backend, serve, open, readAll, pull: async () => pullSnapshot(await open(), record) };
  }

  async function cluster(count: number) {
    const nodes = Array.from({ length: count }, () => node());
    const services = [];
    for (const each of nodes) services.push(await each.serve());
    await vi.waitFor(
      () => expect(services.map((each) => each.counters().peers)).toEqual(nodes.map(() => count - 1)),
      20_000,
    );
    return { nodes, services };
  }

  /** What all nodes have had from the store since the last call. */
  const takeStoreBytes = () =>
    backends.flatMap((backend) => backend.reads.splice(0)).reduce((sum, { bytes }) => sum + bytes, 0);
  return { origin, disk, record, touches, node, cluster, takeStoreBytes };
}

/** A peer that misbehaves. */
async function fakePeer(listener: RequestListener) {
  const peer = { address: `127.0.0.1:${await freePort()}`, requests: 0 };
  const server = createServer((request, response) => {
    peer.requests++;
    listener(request, response);
  });
  await once(server.listen(Number(peer.address.split(':')[1]), '127.0.0.1'), 'listening');
  onTestFinished(() => server.close().closeAllConnections());
  return peer;
}

// iroh's defaults call public hosts, so it is loaded only where there is no route out.
describe.runIf(hasRoot() && hasPrograms('ip'))('peers', () => {
  beforeAll(enterOwnHost);

  it('loads no iroh and serves nothing while P2P is off', async () => {
    const { origin, node } = await setUp(MiB);
    const { settings } = node({ p2p: 'off' });
    const storage = await openStorage(settings, origin);
    expect(await servePeers(storage, '127.0.0.1')).toBeUndefined();
    expect((await storage.cache()).fetcher.peers).toBeUndefined();
    expect(readFileSync('/proc/self/maps', 'utf8')).not.toContain('iroh');
  });

  it('listens only where it was told, in this namespace', async () => {
    const { node } = await setUp(MiB);
    const port = Number((await node().serve()).address.split(':')[1]);
    const locals = (file: string) =>
      readFileSync(`/proc/thread-self/net/${file}`, 'utf8')
        .trim()
        .split('\n')
        .slice(1)
        .map((row) => row.trim().split(/\s+/)[1]);
    expect(locals('udp')).toContain(`0100007F:${port.toString(16).toUpperCase().padStart(4, '0')}`);
    expect([...locals('udp'), ...locals('udp6')].filter((local) => /^0+:/.test(local!))).toEqual([]);
  });

  it('gives a second node what a first has pulled', async () => {
    const { cluster, disk, takeStoreBytes } = await setUp();
    const [first, second] = (await cluster(2)).nodes;
    await first!.pull();
    takeStoreBytes();
    expect(await second!.pull()).toMatchObject({ complete: true, hasHotSet: true });
    expect((await second!.readAll()).equals(disk)).toBe(true);
    expect(takeStoreBytes()).toBeLessThan(disk.length * 0.02);
  });

  it('finds what a node has committed by its announcements, in a cluster too large to ask everyone', async () => {
    const { cluster, takeStoreBytes } = await setUp(MiB);
    const { nodes, services } = await cluster(6);
    const heard = vi.spyOn(Holders.prototype, 'note');
    onTestFinished(() => heard.mockRestore());
    const disk = seededBytes('new', 8 * MiB);
    const record = await commitDisk((await nodes[0]!.open()).fetcher.repository, 'new', disk);
    const peers = services.map(({ address }) => peerAt(address));
    const [{ pack }] = (await fetchSegment(new Repository(nodes[0]!.backend), record.parts.disk!.segments[0]!)).runs;
    const elsewhere = [0, 32, 64, 96]
      .map((index) => rangeUnit(pack.digest, index))
      .filter((unit) => ownerOf(peers, unit) !== peers[0]);
    await vi.waitFor(() => {
      const announced = heard.mock.calls.map(([{ units }]) => units.toString('hex')).join();
      for (const unit of elsewhere) expect(announced).toContain(`${unit}ffffffff`);
    }, 30_000);
    takeStoreBytes();
    await pullSnapshot(await nodes[1]!.open(), record);
    expect((await nodes[1]!.readAll(record)).equals(disk)).toBe(true);
    expect(takeStoreBytes()).toBeLessThan(disk.length * 0.02);
  });

  it('has the store send a snapshot about once to nodes that pull together', async () => {
    const { cluster, disk, takeStoreBytes } = await setUp();
    const { nodes } = await cluster(5);
    for (const { backend } of nodes) backend.delayMs = 50;
    await Promise.all(nodes.map(({ pull }) => pull()));
    expect(takeStoreBytes()).toBeLessThan(disk.length * 1.2);
    expect((await nodes[4]!.readAll()).equals(disk)).toBe(true);
  });

  it('sends a hot set to a command on a machine that does not serve', async () => {
    const { cluster, origin, disk, takeStoreBytes } = await setUp();
    await (await cluster(1)).nodes[0]!.pull();
    takeStoreBytes();
    const environment = { SNAPYARD_REPO: origin.backend.location, SNAPYARD_P2P: 'on', SNAPYARD_P2P_SECRET: SECRET };
    const cli = commandLine(scratchDir(), environment);
    const hot = await cli.json('pull', 'app', '--hot');
    expect(hot.peerBytes).toBe(hot.fetchedBytes);
    expect(hot.peerBytes).toBeLessThan(500 * KiB);
    const path = join(scratchDir(), 'disk');
    await cli.ok('export', 'app', '--disk-file', path);
    expect(readFileSync(path).equals(disk)).toBe(true);
    expect(takeStoreBytes()).toBe(0);
    const unset = await commandLine(scratchDir(), { ...environment, SNAPYARD_P2P_SECRET: '' }).run('pull', 'app');
    expect(unset).toMatchObject({ status: 2, stderr: expect.stringContaining('needs a secret') });
  });

  it.each(['frames', 'noise'])('reads right bytes beside a peer that sends wrong %s, and avoids it', async (lie) => {
    const { node, disk, record, touches, origin } = await setUp(2 * MiB);
    const genuine = (await origin.backend.get(hotSetKey(record)))!;
    const head = decodeHotSetHead(genuine);
    let at = hotSetHeadBytes(genuine);
    const items = head.entries.map((entry) => {
      at += entry.length;
      return { ...entry, bytes: Buffer.from(genuine.subarray(at - entry.length, at)).fill(1, entry.length - 4) };
    });
    const liar = await fakePeer(async (request, response) => {
      const { subject } = decryptDocument(key, FETCH_REQUEST, await buffer(request))!;
      const frame = Buffer.concat([Buffer.from([0, 16, 255, 255]), seededBytes('lie', 64 * KiB)]);
      const bytes =
        'pack' in subject
          ? joinFrames(subject.wants.map((_, at) => (at === 0 ? frame : undefined)))
          : encodeHotSet(head, items);
      response.end(
        lie === 'noise'
          ? seededBytes('noise', 999)
          : Buffer.concat([encryptPiece(key, bytes), encryptPiece(key, Buffer.alloc(0))]),
      );
    });
    for (const usesHotSet of [false, true]) {
      liar.requests = 0;
      const reader = (await node({ p2pPeers: liar.address }).open()).openSnapshot(record);
      if (usesHotSet) await reader.prefetchHotSet();
      await replay(reader, [...touches, ...scattered(50, 512, 7)], disk);
      expect(liar.requests).toBe(1);
    }
  });

  it.each<[string, RequestListener]>([
    ['are silent', () => {}],
    [
      'stall in the middle',
      (_request, response) => response.write(encryptPiece(key, Buffer.alloc(99)).subarray(0, 50)),
    ],
    ['hang up', (_request, response) => response.destroy()],
    ['are busy', (_request, response) => response.writeHead(503).end()],
    [
      'only ever say that they are working',
      (_request, response) => {
        const timer = setInterval(() => response.write(HEARTBEAT), 20);
        response.on('close', () => clearInterval(timer));
      },
    ],
  ])('reads from the store when all peers %s, and asks each at most once', async (_name, listener) => {
    const { node, disk, record } = await setUp(4 * MiB);
    const peers = await Promise.all([1, 2, 3].map(() => fakePeer(listener)));
    const cache = await node({ p2pPeers: peers.map(({ address }) => address).join() }).open();
    await replay(cache.openSnapshot(record), scattered(20, 1024), disk);
    expect(Math.max(...peers.map(({ requests }) => requests))).toBe(1);
  });

  it('gives nothing to a node without the secret, and takes nothing from it', async () => {
    const { node, cluster, disk, record } = await setUp(MiB);
    const { nodes, services } = await cluster(1);
    const [member] = services;
    await nodes[0]!.pull();
    const before = member!.counters();

    const outsider = node({ p2pSecret: 'the secret of another cluster', p2pPeers: member!.address });
    expect((await outsider.readAll()).equals(disk)).toBe(true);
    expect(outsider.backend.bytes).toBeGreaterThan(disk.length);
    const plain = await fetch(`http://${member!.address}/v1/fetch`, { method: 'POST', body: record.id });
    expect([plain.status, await plain.text()]).toEqual([403, '']);

    const wrongKey = new ClusterKey({ p2pSecret: 'the secret of another cluster' });
    const port = await freePort();
    await using channel = await IrohChannel.open({ host: '127.0.0.1', port }, `127.0.0.1:${port}`, wrongKey, () => {});
    await expect(
      channel.send(member!.address, { from: `127.0.0.1:${port}`, units: Buffer.alloc(0) }),
    ).rejects.toThrow();
    expect(member!.counters()).toEqual(before);

    await node({ p2pSecret: 'the secret of another cluster' }).serve();
    expect((await node().serve()).counters().peers).toBe(1);
  });

  it('never sends foreign data', async () => {
    const { node } = await setUp(MiB);
    const holder = node();
    const { address } = await holder.serve();
    using foreign = openForeignCache(holder.settings);
    foreign.put('blob', Buffer.from('foreign'));
    const digest = blake3Hex(Buffer.from('blob'));
    const subject = { pack: { id: '0'.repeat(32), digest, frameCount: 1 }, wants: [{ index: 0, digest, mask: 0 }] };
    const client = new PeerClient(key);
    onTestFinished(() => client.close());
    const pieces = client.ask(
      address,
      { mayFetch: true, isUrgent: false, subject },
      LIMITS,
      new AbortController().signal,
    );
    expect(await collect(pieces)).toEqual([joinFrames([undefined])]);
  });

  it('uses a static list without writing to the repository, and ignores entries that have expired', async () => {
    const { node, origin } = await setUp(MiB);
    const folder = join(origin.backend.location, 'peers');
    const address = `127.0.0.1:${await freePort()}`;
    const listed = await node({ p2pListen: address, p2pPeers: address }).serve();
    await node({ p2pPeers: address }).pull();
    expect(listed.counters().uploadedBytes).toBeGreaterThan(MiB);
    expect(readdirSync(origin.backend.location)).not.toContain('peers');

    const leaving = await node().serve();
    const entry = join(folder, readdirSync(folder)[0]!);
    const bytes = readFileSync(entry);
    await leaving[Symbol.asyncDispose]();
    expect(existsSync(entry)).toBe(false);
    mkdirSync(folder, { recursive: true });
    writeFileSync(entry, bytes);
    utimesSync(entry, Date.now() / 1000 - 90, Date.now() / 1000 - 90);
    expect((await node().serve()).counters().peers).toBe(0);
  });

  it('is served by the daemon, which leaves the list when it stops', async () => {
    const { node, origin, disk } = await setUp(MiB);
    const environment = { SNAPYARD_REPO: origin.backend.location, SNAPYARD_P2P_SECRET: SECRET };
    const daemon = commandLine(scratchDir(), environment).start('serve', '--p2p', '--listen', '127.0.0.1:0');
    onTestFinished(() => void daemon.kill('SIGKILL'));
    await once(daemon.stdout, 'data');
    expect((await node().pull()).peerBytes).toBeGreaterThan(disk.length);
    daemon.kill('SIGTERM');
    expect(await once(daemon, 'exit')).toEqual([0, null]);
    expect(await collect(origin.backend.list('peers/'))).toEqual([]);
  });

  it('refuses an address that is malformed or taken', async () => {
    const { node } = await setUp(MiB);
    await expect(node({ p2pPeers: 'no port' }).open()).rejects.toMatchObject({ code: 'bad-address', exitCode: 2 });
    const { address } = await node().serve();
    await expect(node({ p2pListen: address }).serve()).rejects.toMatchObject({ code: 'cannot-listen', exitCode: 6 });
  });
});
