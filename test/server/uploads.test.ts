import { once } from 'node:events';
import { readdirSync, rmSync } from 'node:fs';
import { createServer, type IncomingMessage, request } from 'node:http';
import type { AddressInfo } from 'node:net';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import { expect, it, onTestFinished, vi } from 'vitest';
import { loadSettings } from '../../core/index.js';
import { Uploads } from '../../server/templates/uploads.js';
import { scratchDir } from '../support/scratch.js';
import { bytesUnder } from '../support/stored-files.js';

/** Each upload may have 1 KiB, and all together 4. */
async function setUp() {
  const settings = loadSettings({ maxUploadSize: '1K' }, { SNAPYARD_HOME: scratchDir() });
  const uploads = await Uploads.open(settings);
  const received: IncomingMessage[] = [];
  const server = createServer((incoming, response) => {
    received.push(incoming);
    uploads.receive(uploads.grant('owner', String(incoming.url)), incoming).then(
      () => response.end('stored'),
      (error) => response.end(error.code),
    );
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => server.close().closeAllConnections());
  const { port } = server.address() as AddressInfo;

  function begin(name: string) {
    const outgoing = request({ host: '127.0.0.1', port, method: 'PUT', path: `/${name}` });
    outgoing.flushHeaders();
    const outcome = once(outgoing, 'response').then(([response]) => text(response), String);
    const finish = () => {
      outgoing.end(Buffer.alloc(1024));
      return outcome;
    };
    return { outcome, finish };
  }
  return { folder: join(settings.stateDir, 'uploads'), received, begin };
}

it('keeps uploads that began together within their room, and takes more once there is room', async () => {
  const { folder, begin } = await setUp();
  const begun = Array.from({ length: 6 }, (_, index) => begin(`tar-${index}`));
  await vi.waitUntil(() => readdirSync(folder).length === 6, 30_000);
  const outcomes = [];
  for (const { finish } of begun) outcomes.push(await finish());
  expect(outcomes).toEqual([...Array(4).fill('stored'), 'uploads-full', 'uploads-full']);
  expect(bytesUnder(folder)).toBe(4096);
  rmSync(join(folder, readdirSync(folder)[0]));
  expect(await begin('later').finish()).toBe('stored');
});

it('leaves nothing of an upload whose connection is dropped', async () => {
  const { folder, received, begin } = await setUp();
  const { outcome } = begin('stalled');
  await vi.waitUntil(() => readdirSync(folder).length === 1, 30_000);
  received[0].socket.destroy();
  expect(await outcome).toMatch(/hang up|ECONNRESET/);
  await vi.waitUntil(() => readdirSync(folder).length === 0, 30_000);
});
