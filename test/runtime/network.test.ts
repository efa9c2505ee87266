import { execFileSync } from 'node:child_process';
import { createSocket } from 'node:dgram';
import dns from 'node:dns';
import { once } from 'node:events';
import { closeSync, openSync } from 'node:fs';
import { open } from 'node:fs/promises';
import { createServer, type Socket } from 'node:net';
import { buffer, text } from 'node:stream/consumers';
import { afterAll, beforeAll, describe, expect, it, vi } from 'vitest';
import { Cleanup, KiB } from '../../core/index.js';
import { AGENT_PORT } from '../../runtime/agent/index.js';
import type { RestoreFiles } from '../../runtime/drivers/driver.js';
import { addVethPair } from '../../runtime/network/links.js';
import { Namespace } from '../../runtime/network/namespace.js';
import { openNetwork } from '../../runtime/network/open-network.js';
import { MAX_RESOLVED } from '../../runtime/network/resolved-addresses.js';
import { boundSocket, dial, socketInside } from '../../runtime/network/sockets.js';
import { testKernel } from '../support/kernel.js';
import { hasPrograms, hasRoot } from '../support/requirements.js';
import { type GuestBench, openGuestBench, VM_PROGRAMS } from './guest-bench.js';
import { enterOwnHost, ip } from './own-host.js';
import { startOwner } from './owner-process.js';

// Both the "host" and the "outside" are namespaces of this test, and neither has a route to anything else.
const HOST = '198.51.100.1';
const [PUBLIC, OTHER_PUBLIC, PRIVATE, LINK_LOCAL] = ['198.51.100.2', '203.0.113.7', '192.168.77.7', '169.254.77.7'];
const PORT = 8000;
const WAIT = { timeout: 30_000, interval: 50 };

type Guest = Awaited<ReturnType<GuestBench['restore']>>;

const nft = (...args: string[]) => execFileSync('nft', args, { encoding: 'utf8' });
const links = () => ip('link show').match(/snapyard\w+/g) ?? [];

/** Which of these addresses answer the guest. */
async function reachable(guest: Guest, ...addresses: string[]) {
  const script = `for a in ${addresses.join(' ')}; do nc -w 5 $a ${PORT} </dev/null 2>&1 | grep -q seen && echo $a; done`;
  return (await guest.sh(script)).split('\n').filter(Boolean);
}

const CROWD_SIZE = 1024;

/** Says that every name is at OTHER_PUBLIC, but `crowdN` at many addresses of its own. */
function answerTo(query: Buffer) {
  const crowd = /crowd(\d)/.exec(query.toString('latin1'))?.[1];
  const addresses = crowd
    ? Array.from({ length: CROWD_SIZE }, (_, index) => [198, 18, 4 * Number(crowd) + (index >> 8), index & 0xff])
    : [OTHER_PUBLIC.split('.').map(Number)];
  const isAddressQuery = query.readUInt16BE(query.length - 4) === 1;
  const records = (isAddressQuery ? addresses : []).map((address) =>
    Buffer.from([0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 60, 0, 4, ...address]),
  );
  const reply = Buffer.concat([query, ...records]);
  reply.writeUInt16BE(0x8180, 2);
  reply.writeUInt16BE(records.length, 6);
  return reply;
}

describe.runIf(hasRoot() && hasPrograms(...VM_PROGRAMS, 'ip', 'nft', 'iptables'))('a sandbox’s network', () => {
  const cleanup = new Cleanup();
  const asked: string[] = [];
  let bench: GuestBench;
  let template: RestoreFiles;
  let outside: Namespace;

  function serve(address: object, onConnection: (socket: Socket) => void) {
    const server = createServer((socket) => onConnection(socket.on('error', () => {}))).listen(address);
    cleanup.defer(() => server.close());
  }

  beforeAll(async () => {
    const kernel = await testKernel();
    enterOwnHost();
    outside = new Namespace();
    addVethPair('wan', 'lan', outside.fd);
    ip(`address add ${HOST}/24 dev wan`, 'link set wan up', `route add default via ${PUBLIC}`);
    const addresses = [PUBLIC, OTHER_PUBLIC, PRIVATE, LINK_LOCAL].map((address) => `address add ${address}/24 dev lan`);
    outside.inside(() => ip(...addresses, 'link set lan up'));
    // As Docker leaves it.
    execFileSync('iptables', ['-P', 'FORWARD', 'DROP']);

    const greet = (socket: Socket) => socket.end(`seen from ${socket.remoteAddress}\n`);
    serve({ fd: boundSocket(outside, 'tcp', '0.0.0.0', PORT) }, greet);
    serve({ fd: boundSocket(outside, 'tcp', '0.0.0.0', PORT + 1) }, (socket) => socket.pipe(socket));
    serve({ port: PORT }, greet);
    serve({ port: 5353, host: '127.0.0.53' }, (socket) =>
      socket.once('data', (framed: Buffer) => {
        const reply = answerTo(framed.subarray(2));
        socket.end(Buffer.concat([Buffer.from([0, reply.length]), reply]));
      }),
    );
    const resolver = createSocket('udp4').bind(5353, '127.0.0.53');
    resolver.on('message', (query, { address, port }) => {
      asked.push(query.toString('latin1'));
      resolver.send(answerTo(query), port, address);
    });
    cleanup.defer(() => resolver.close());
    dns.setServers(['127.0.0.54:5353', '127.0.0.53:5353']);

    bench = cleanup.use(await openGuestBench({ vmm: 'qemu' }));
    await using guest = await bench.boot(kernel);
    (await guest.agent.spawn({ argv: ['/bin/nc', '-ll', '-p', String(PORT), '-e', '/bin/echo', 'seen'] })).detach();
    await guest.sh(`until netstat -ltn | grep -q :${PORT}; do sleep 0.1; done`);
    template = await guest.capture({ stayPaused: true });
  });
  afterAll(() => cleanup[Symbol.asyncDispose]());

  it('reaches the outside through NAT, and is reached by the dialer', async () => {
    await using guest = await bench.restore(template, {});
    expect(await guest.sh(`nc ${PUBLIC} ${PORT} </dev/null`)).toBe(`seen from ${HOST}`);
    expect(await text(await guest.network.connect(PORT))).toBe('seen\n');
    const idle = await guest.network.connect(AGENT_PORT);
    await expect(guest.network.connect(9)).rejects.toMatchObject({ code: 'ECONNREFUSED' });
    await guest[Symbol.asyncDispose]();
    expect(idle.destroyed).toBe(true);
  });

  it('never reaches the host, link-local or private addresses or another sandbox, whatever its rules say', async () => {
    await using guest = await bench.restore(template, { allowOut: ['0.0.0.0/0', HOST, LINK_LOCAL, PRIVATE] });
    await using _neighbour = await bench.restore(template, {});
    const hostEnds = ip('address show').match(/10\.207\.\d+\.\d+(?=\/31)/g) ?? [];
    const sandboxEnds = hostEnds.map((address) => address.replace(/\d+$/, (last) => String(Number(last) + 1)));
    expect(hostEnds.length).toBeGreaterThanOrEqual(2);
    // One address appears after the rules were made, and one is published with DNAT.
    ip('address add 198.51.100.9/32 dev lo');
    const publish = `ip daddr 198.51.100.10 dnat to ${PUBLIC}`;
    nft(`table ip published { chain early { type nat hook prerouting priority -100; ${publish}; }; }`);
    const closed = [HOST, '198.51.100.9', '198.51.100.10', '10.0.2.2', '10.0.2.3', LINK_LOCAL, PRIVATE];
    expect(await reachable(guest, ...closed, ...hostEnds, ...sandboxEnds, PUBLIC)).toEqual([PUBLIC]);

    outside.inside(() => ip(`route add 10.0.0.0/8 via ${HOST}`));
    const inward = dial(socketInside(outside), String(sandboxEnds[0]), PORT, AbortSignal.timeout(300));
    await expect(inward).rejects.toMatchObject({ name: 'AbortError' });
  });

  it('never reaches a range that the operator denies, whatever its rules say or a name resolves to', async () => {
    const rules = { allowOut: [OTHER_PUBLIC, 'example.com'] };
    await using guest = await bench.restore(template, rules, { denyOut: '203.0.113.0/24, 2001:db8::/32' });
    expect(await reachable(guest, OTHER_PUBLIC, 'example.com', PUBLIC)).toEqual([PUBLIC]);
    await expect(openNetwork({ ...bench.settings, network: 'user', denyOut: PUBLIC })).rejects.toThrow(/--deny-out/);
    await expect(openNetwork({ ...bench.settings, denyOut: 'example.com' })).rejects.toThrow(/--deny-out: "example/);
  });

  it('holds a guest that floods to its rate, in each direction, and to its connections', async () => {
    const [rate, burstBytes, floodBytes] = [256 * KiB, (256 + 128) * KiB, 768 * KiB];
    let receivedBytes = 0;
    const open = new Set<Socket>();
    const listen = (port: number, onConnection: (socket: Socket) => void) =>
      serve({ fd: boundSocket(outside, 'tcp', '0.0.0.0', port) }, onConnection);
    listen(PORT + 11, (socket) => socket.on('data', ({ length }) => (receivedBytes += length)));
    listen(PORT + 12, (socket) => socket.end(Buffer.alloc(floodBytes)));
    listen(PORT + 13, (socket) => open.add(socket));
    await using guest = await bench.restore(template, {});
    guest.network.limit({ networkBytesPerSecond: rate, connections: 3 });

    for (const flood of [
      `head -c ${floodBytes} /dev/zero | nc ${PUBLIC} ${PORT + 11}; echo ${floodBytes}`,
      `nc ${PUBLIC} ${PORT + 12} </dev/null | wc -c`,
    ]) {
      const startedMs = performance.now();
      expect(await guest.sh(flood)).toBe(String(floodBytes));
      await expect.poll(() => receivedBytes, WAIT).toBe(floodBytes);
      expect(performance.now() - startedMs).toBeGreaterThan((1000 * (floodBytes - burstBytes)) / rate);
    }
    await guest.sh(
      `for n in 1 2 3 4 5 6; do (sleep 600 | nc ${PUBLIC} ${PORT + 13} 2>>/dev/shm/refused) >/dev/null 2>&1 & sleep 0.1; done`,
    );
    const refused = async () => Number(await guest.sh('grep -c refused /dev/shm/refused'));
    await expect.poll(async () => open.size + (await refused()), WAIT).toBe(6);
    expect(open.size).toBeLessThanOrEqual(3);
    expect(open.size).toBeGreaterThan(0);
    for (const socket of open) socket.destroy();
  });

  it('reaches the private ranges that the operator opens, but still nothing link-local', async () => {
    await using guest = await bench.restore(template, {}, { allowPrivate: '192.168.77.0/24, 169.254.0.0/16' });
    expect(await reachable(guest, PRIVATE, LINK_LOCAL)).toEqual([PRIVATE]);
  });

  it('reaches the one port of the host that the operator opens, as far as its own rules allow', async () => {
    serve({ port: PORT + 2, host: '127.0.0.1' }, (socket) => socket.pipe(socket));
    await using guest = await bench.restore(template, {}, { allowHost: { host: HOST, port: PORT } });
    expect(await reachable(guest, HOST, '10.0.2.2', '10.0.2.3', PUBLIC)).toEqual([HOST, '10.0.2.2', PUBLIC]);
    expect(await guest.sh(`echo other | nc -w 5 10.0.2.2 ${PORT + 2} 2>&- || echo refused`)).toBe('refused');
    await guest.network.setRules({ internet: false });
    expect(await reachable(guest, HOST, '10.0.2.2')).toEqual([]);
    await guest.network.setRules({ internet: false, allowOut: ['10.0.2.2'] });
    expect(await reachable(guest, HOST, PUBLIC)).toEqual([HOST]);

    await using other = await bench.restore(template, {}, { allowHost: { host: '127.0.0.1', port: PORT + 2 } });
    expect(await other.sh(`head -c 300000 /dev/zero | nc 10.0.2.2 ${PORT + 2} | wc -c`)).toBe('300000');
  });

  it('follows rules that change while it runs, where allow beats deny', async () => {
    await using guest = await bench.restore(template, { internet: false });
    expect(await reachable(guest, PUBLIC, OTHER_PUBLIC)).toEqual([]);
    await guest.network.setRules({ denyOut: ['198.51.100.77/24'] });
    expect(await reachable(guest, PUBLIC, OTHER_PUBLIC)).toEqual([OTHER_PUBLIC]);
    await guest.network.setRules({ allowOut: [PUBLIC], denyOut: ['0.0.0.0/0', PUBLIC] });
    expect(await reachable(guest, PUBLIC, OTHER_PUBLIC)).toEqual([PUBLIC]);
    await expect(guest.network.setRules({ denyOut: ['1.1.1.1 accept'] })).rejects.toMatchObject({ kind: 'bad-input' });
    expect(await reachable(guest, PUBLIC, OTHER_PUBLIC)).toEqual([PUBLIC]);
  });

  it('cuts an open connection that a new rule denies', async () => {
    await using guest = await bench.restore(template, {});
    const client = await guest.agent.spawn({ argv: ['/bin/nc', PUBLIC, String(PORT + 1)], stdin: true });
    let echoed = '';
    const ended = client.wait(({ stream, data }) => {
      if (stream === 'stdout') echoed += data;
    });
    await client.write(Buffer.from('before\n'));
    await expect.poll(() => echoed, WAIT).toBe('before\n');
    await guest.network.setRules({ internet: false });
    await client.write(Buffer.from('after\n'));
    await ended;
    expect(echoed).toBe('before\n');
  });

  it('resolves names through a resolver on the host’s loopback, over UDP and TCP', async () => {
    await using guest = await bench.restore(template, {});
    expect(await guest.sh('nslookup -type=a some.test')).toContain(OTHER_PUBLIC);
    const query = String.raw`\0\23\0\7\1\0\0\1\0\0\0\0\0\0\1a\0\0\1\0\1`;
    const reply = await guest.sh(`(printf '${query}'; sleep 1) | nc 10.0.2.3 53 | tail -c 4 | od -An -tu1`);
    expect(reply.split(/\s+/).join('.')).toBe(OTHER_PUBLIC);
  });

  it('hangs up on a DNS query that is too long, and on more than 200 in a second', async () => {
    await using network = await openNetwork(bench.settings, { internet: false });
    // The test asks in the guest's place, from inside its namespace.
    network.inside(() => ip('link set lo up'));
    network.inside(() => nft('insert rule inet sandbox input iifname lo accept'));
    const query = Buffer.from('001300070100000100000000000001610000010001', 'hex');
    const repliesTo = async (bytes: Buffer) => {
      const socket = await dial(socketInside(network), '10.0.2.3', 53);
      socket.write(bytes);
      return (await buffer(socket)).length / query.length;
    };
    using _clock = vi.spyOn(performance, 'now').mockReturnValue(0);
    const padded = Buffer.concat([Buffer.from([0x08, 0]), query.subarray(2)], 2 + 0x800);
    expect(await repliesTo(padded)).toBe(0);
    expect(await repliesTo(Buffer.concat(Array(300).fill(query)))).toBe(200);
  });

  it('opens the addresses of an allowed domain, and lets no other name out', async () => {
    await using guest = await bench.restore(template, { internet: false, allowOut: ['*.allowed.test'] });
    await guest.sh('nslookup -type=a secret.notallowed.test');
    expect(asked.join()).not.toContain('secret');
    expect(await reachable(guest, OTHER_PUBLIC)).toEqual([]);
    await guest.sh('nslookup -type=a api.allowed.test');
    expect(await reachable(guest, OTHER_PUBLIC, PUBLIC)).toEqual([OTHER_PUBLIC]);
    await guest.network.setRules({ internet: false });
    expect(await reachable(guest, OTHER_PUBLIC)).toEqual([]);
  });

  it('keeps an address open while any name that led to it is allowed', async () => {
    await using guest = await bench.restore(template, { internet: false, allowOut: ['a.test', 'b.test'] });
    await guest.sh('nslookup -type=a a.test; nslookup -type=a b.test');
    await guest.network.setRules({ internet: false, allowOut: ['b.test'] });
    expect(await reachable(guest, OTHER_PUBLIC)).toEqual([OTHER_PUBLIC]);
  });

  it('makes room for new addresses by closing the oldest of the busiest domain', async () => {
    await using guest = await bench.restore(template, { internet: false, allowOut: ['quiet.test', '*.busy.test'] });
    await guest.sh(
      'for name in quiet crowd0.busy crowd1.busy crowd2.busy crowd3.busy; do nslookup -type=a $name.test; done',
    );
    const open = guest.network.inside(() => nft('list set inet sandbox resolved')).match(/(\d+\.){3}\d+/g);
    expect(open).toHaveLength(MAX_RESOLVED);
    expect(['198.18.0.0', '198.18.0.1', '198.18.15.255'].map((address) => open.includes(address))).toEqual([
      false,
      true,
      true,
    ]);
    expect(await reachable(guest, OTHER_PUBLIC)).toEqual([OTHER_PUBLIC]);
  });

  it('sets rules in a process with over 1024 descriptors, while other threads open and close more', async () => {
    await using held = new Cleanup();
    for (let fd = 0; fd < 1100; ) {
      const opened = openSync('/dev/null', 'r');
      held.defer(() => closeSync(opened));
      fd = opened;
    }
    await using network = await openNetwork(bench.settings, { internet: true });
    if (network.kind !== 'tap') throw new Error('It is not a tap.');
    for (let last = 1; last <= 50; last++) {
      const others = Array.from({ length: 4 }, () => open('/dev/null').then((file) => file.close()));
      await Promise.all([network.setRules({ internet: true, denyOut: [`203.0.113.${last}`] }), ...others]);
    }
    expect(network.inside(() => nft('list', 'ruleset'))).toContain('203.0.113.50');
  });

  it('gives out each address once, and says when there is none left', async () => {
    const settings = { ...bench.settings, linkRange: '10.99.0.0/30' };
    await using _first = await openNetwork(settings);
    await using _second = await openNetwork(settings);
    await expect(openNetwork(settings)).rejects.toMatchObject({ code: 'network-full' });
  });

  it.each(['10.0.0.0/8', '10.0.2.128/25'])(
    "refuses the link range %s, which overlaps the guest's",
    async (linkRange) => {
      await expect(openNetwork({ ...bench.settings, linkRange })).rejects.toThrow('overlaps 10.0.2.0/24');
    },
  );

  it('goes with an owner that is killed, and leaves that of a live one working', async () => {
    await expect.poll(links, WAIT).toEqual([]);
    await using guest = await bench.restore(template, {});
    const before = [links(), nft('list', 'tables')];
    const { owner } = await startOwner(bench.settings);
    expect(links()).toHaveLength(2);
    expect(nft('list', 'tables')).toContain(`snapyard_${owner.pid}_`);
    owner.kill('SIGKILL');
    await once(owner, 'exit');
    await expect.poll(() => [links(), nft('list', 'tables')], WAIT).toEqual(before);
    expect(await reachable(guest, PUBLIC, HOST)).toEqual([PUBLIC]);
  });

  it('keeps its rules on the host when that firewall is flushed', () => {
    nft('flush', 'ruleset');
    expect(nft('list', 'tables')).toContain(`snapyard_${process.pid}_`);
  });
});
