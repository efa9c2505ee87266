import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, it, onTestFinished, vi } from 'vitest';
import { collect, formatReference, loadSettings } from '../../core/index.js';
import { importSnapshot, listNames, openNode, removeNames } from '../../node/index.js';
import { addTemplateRoutes } from '../../server/daemon/template-handlers.js';
import { createApi, HttpMetrics, Listener } from '../../server/index.js';
import { scratchDir } from '../support/scratch.js';

async function serveTemplates() {
  const home = scratchDir();
  const node = await openNode(loadSettings({}, { SNAPYARD_HOME: home }));
  onTestFinished(() => node[Symbol.asyncDispose]());
  const diskFile = join(home, 'disk');
  writeFileSync(diskFile, Buffer.alloc(4096, 1));
  const ids: Record<string, string> = {};
  for (const name of ['app:latest', 'app:v1', 'app:v2', 'app/sub:v1'])
    ids[name] = (await importSnapshot(node, { name, diskFile })).id;
  const keys = { identify: () => ({ name: 'test', role: 'user' as const }) };
  const api = createApi({ keys, metrics: new HttpMetrics(), whyNotReady: () => undefined });
  addTemplateRoutes(api, { node });
  const listener = await Listener.open({ api, address: { host: '127.0.0.1', port: 0 } });
  onTestFinished(() => listener[Symbol.asyncDispose]());
  const remove = async (template: string) => {
    const url = `${listener.url}/templates/${encodeURIComponent(template)}`;
    return (await fetch(url, { method: 'DELETE', headers: { 'x-api-key': 'key' } })).status;
  };
  return { node, ids, remove, names: async () => (await collect(listNames(node, {}))).map(formatReference) };
}

it('removes one tag, the names of an id, or every tag of a name, and then finds none', async () => {
  const { ids, remove, names } = await serveTemplates();
  expect([await remove('app:v1'), await remove('app:v1')]).toEqual([204, 404]);
  expect(await names()).toEqual(['app:latest', 'app:v2', 'app/sub:v1']);
  expect([await remove('app'), await remove('app')]).toEqual([204, 404]);
  expect(await names()).toEqual(['app/sub:v1']);
  expect(await remove(ids['app/sub:v1'])).toBe(204);
  expect(await names()).toEqual([]);
});

it('removes the other tags when one goes after it was listed', async () => {
  const { node, remove, names } = await serveTemplates();
  const { backend } = node.repository;
  const list = backend.list.bind(backend);
  vi.spyOn(backend, 'list').mockImplementationOnce(async function* (...args) {
    yield* await collect(list(...args));
    await removeNames(node, ['app:v1']);
  });
  expect(await remove('app')).toBe(204);
  expect(await names()).toEqual(['app/sub:v1']);
});
