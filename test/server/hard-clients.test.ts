import { once } from 'node:events';
import { mkdtempSync, rmSync } from 'node:fs';
import { connect, type Socket } from 'node:net';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import fc from 'fast-check';
import { Packr } from 'msgpackr/pack';
import { afterAll, beforeAll, describe, expect, it, onTestFinished } from 'vitest';
import { blake3, KiB } from '../../core/index.js';
import { encodeHeader } from '../../formats/snapshot/header.js';
import { ClusterKey } from '../../p2p/index.js';
import { FETCH_PATH, FETCH_REQUEST, MAX_REQUEST_BYTES } from '../../p2p/protocol.js';
import { enterOwnHost } from '../runtime/own-host.js';
import { hasPrograms, hasRoot } from '../support/requirements.js';
import { withBaseTemplate } from './base-template.js';
import { filled, fillings, holesIn } from './costly-requests.js';
import {
  apiRoutes,
  callEnvd,
  envdRoutes,
  type Members,
  memberRoutes,
  type Route,
  send,
  startMembers,
} from './every-route.js';

const RUNS = Number(process.env.FUZZ_RUNS ?? 4);
const SEED = Number(process.env.FUZZ_SEED ?? 1);
const SHORT_BYTES = 16 * KiB;
const PEER_URL = 'http://127.0.0.1:7946';
const P2P_SECRET = 'the secret of these peers';

describe.runIf(hasRoot() && hasPrograms('qemu-system-x86_64', 'busybox', 'prlimit'))(
  'members with a 384 MiB heap and 1,024 descriptors',
  { timeout: 280_000 },
  () => {
    let home: string;
    let members: Members;

    beforeAll(async () => {
      home = mkdtempSync(join(tmpdir(), 'snapyard-test-'));
      const variables = {
        ...(await withBaseTemplate(home)),
        NODE_OPTIONS: '--max-old-space-size=384',
        SNAPYARD_P2P: 'on',
        SNAPYARD_P2P_SECRET: P2P_SECRET,
        SNAPYARD_P2P_LISTEN: new URL(PEER_URL).host,
      };
      enterOwnHost();
      members = await startMembers(home, variables, ['prlimit', '--nofile=1024']);
    });
    afterAll(async () => {
      await members?.[Symbol.asyncDispose]();
      rmSync(home, { recursive: true, force: true });
    });

    async function open(url: string, request = ''): Promise<Socket> {
      const socket = connect(Number(new URL(url).port), '127.0.0.1').on('error', () => {});
      onTestFinished(() => void socket.destroy());
      await once(socket, 'connect');
      socket.write(request);
      return socket;
    }

    it('refuse a Start with 8 million numbers for arguments, and run one with 50,000 words', async () => {
      const start = (args: string) =>
        callEnvd(
          members,
          members.node.url,
          'process.Process/Start',
          Buffer.from(`{"process":{"cmd":"true","args":[${args}]}}`),
        );
      expect((await start(`${'0,'.repeat(8e6)}0`)).text).toMatch(/invalid_argument.*more than 250000 values/);
      expect((await start(`${'0,'.repeat(1e5)}0`)).text).toMatch(/invalid_argument.*process\.args\.0: /);
      expect((await start(`${'"a",'.repeat(5e4)}"a"`)).text).toContain('"start"');
    });

    it('refuse 500,000 numbers in allowOut, and 70,000 unknown keys, in a few words', async () => {
      const keys = Object.fromEntries(Array.from({ length: 70_000 }, (_, at) => [`k${at}`, 1]));
      const bodies: Array<[string, object, string]> = [
        ['/v2/sandboxes', { templateID: 'base', network: { allowOut: Array(500_000).fill(0) } }, 'more than 250000'],
        ['/v2/sandboxes', { templateID: 'base', network: { allowOut: Array(30_000).fill(0) } }, 'allowOut.0: '],
        ['/v2/sandboxes', { templateID: 'base', ...keys }, 'more than 100 entries'],
        ['/repository/check', keys, 'Unrecognized keys'],
      ];
      for (const server of [members.node, members.gateway]) {
        for (const [path, body, words] of bodies) {
          const { code, message } = (await server.call('POST', path, body)).body;
          expect([code, message.length < 300, message]).toEqual([400, true, expect.stringContaining(words)]);
        }
      }
    });

    it.each<[string, () => Route[] | Promise<Route[]>]>([
      ["the node's API", () => apiRoutes(members, members.node)],
      ["the gateway's API", () => apiRoutes(members, members.gateway)],
      ['envd', () => envdRoutes(members, members.node.url)],
      ["the node's calls", () => memberRoutes(members, 'node')],
      ["the scheduler's calls", () => memberRoutes(members, 'scheduler')],
    ])('answer costly requests briefly, on every route of %s', async (_name, routes) => {
      for (const [index, { requests }] of (await routes()).entries()) {
        const isAnsweredBriefly = fc.asyncProperty(requests, async (request) => {
          const { status, text } = await request.send();
          expect(status, text.slice(0, 300)).toBeLessThan(500);
          expect(text.slice(0, SHORT_BYTES)).not.toMatch(/"(internal|unexpected)"/);
          expect(text.length).toBeLessThan(SHORT_BYTES);
        });
        await fc.assert(isAnsweredBriefly, { seed: SEED * 1000 + index, numRuns: RUNS, endOnFailure: true });
      }
    });

    it("refuse a peer's costly requests", async () => {
      const key = new ClusterKey({ p2pSecret: P2P_SECRET });
      const subject = { pack: { id: 'a' }, wants: [{ index: 0, digest: 'a', mask: 1 }] };
      const examples = fc.constantFrom(...holesIn({ mayFetch: false, isUrgent: false, subject }));
      const isRefused = fc.asyncProperty(examples, fillings, async (example, filling) => {
        const value = JSON.parse(
          filled(example, filling, filling.shape === 'nest' ? 2 * KiB : MAX_REQUEST_BYTES).toString(),
        );
        const content = Buffer.concat([encodeHeader(FETCH_REQUEST), new Packr({ useRecords: false }).pack(value)]);
        const body = key.encrypt(FETCH_REQUEST.magic, Buffer.concat([content, blake3(content)]));
        expect(await send(PEER_URL + FETCH_PATH, 'POST', {}, body)).toMatchObject({ status: 403, text: '' });
      });
      await fc.assert(isRefused, { seed: SEED, numRuns: 25 * RUNS, endOnFailure: true });
    });

    it('pause, resume and answer health checks beside 1,100 idle connections to each port', async () => {
      const { node, gateway, sandboxId } = members;
      const known = await open(node.url, `GET /jobs HTTP/1.1\r\nHost: a\r\nX-API-Key: ${members.key}\r\n\r\n`);
      await once(known, 'data');
      for (const url of [node.url, gateway.url, PEER_URL]) for (let count = 0; count < 1100; count++) await open(url);
      for (const server of [node, gateway]) expect((await server.call('GET', '/health/live')).status).toBe(200);
      expect(await gateway.call('POST', `/sandboxes/${sandboxId}/pause`)).toMatchObject({ status: 204 });
      expect(await node.call('POST', `/sandboxes/${sandboxId}/resume`)).toMatchObject({ status: 201 });
      known.write('GET /health HTTP/1.1\r\nHost: a\r\n\r\n');
      expect(String((await once(known, 'data'))[0])).toContain('200 OK');
    });

    it('pause and stop beside clients that neither send nor read', async () => {
      const { node, sandboxId, envdHeaders } = members;
      const headers = Object.entries({ ...envdHeaders, host: 'a' })
        .map(([name, value]) => `${name}: ${value}\r\n`)
        .join('');
      await once(await open(node.url, `GET /files?path=/dev/zero HTTP/1.1\r\n${headers}\r\n`), 'readable');
      await open(node.url, `POST /files?path=/tmp/half HTTP/1.1\r\n${headers}Content-Length: 9\r\n\r\nhalf`);
      await open(
        node.url,
        `POST /sandboxes HTTP/1.1\r\nHost: a\r\nX-API-Key: ${members.key}\r\nContent-Length: 9\r\n\r\n{`,
      );
      const stat = () => callEnvd(members, node.url, 'filesystem.Filesystem/Stat', Buffer.from('{"path":"/tmp/half"}'));
      await expect.poll(async () => (await stat()).status, { timeout: 60_000 }).toBe(200);
      expect(await node.call('POST', `/sandboxes/${sandboxId}/pause`)).toMatchObject({ status: 204 });
      expect(await node.stop()).toBe(0);
    });
  },
);
