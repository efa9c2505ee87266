import { execFileSync } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import type { Browser } from 'playwright-core';
import { afterAll, beforeAll, describe, expect, it } from 'vitest';
import { Cleanup, formatSize } from '../../core/index.js';
import { createApi } from '../../server/http/api.js';
import { HttpMetrics } from '../../server/http/http-metrics.js';
import { Listener } from '../../server/http/listener.js';
import type { StatusReport } from '../../server/status-page/report.js';
import { addStatusRoute } from '../../server/status-page/route.js';
import { unpacked } from '../files/fixture.js';
import { enterOwnHost } from '../runtime/own-host.js';
import { buildTestTemplate, testHomes } from '../runtime/test-template.js';
import { launchChromium, openStatusPage } from '../support/browser.js';
import { commandLine } from '../support/cli.js';
import { diskTree, folderTree, inMountedDisk } from '../support/disk-tree.js';
import { hasPrograms, hasRoot } from '../support/requirements.js';
import { scratchDir } from '../support/scratch.js';

const SOON = { timeout: 60_000 };

describe.runIf(hasRoot() && hasPrograms('chromium', 'qemu-system-x86_64', 'busybox', 'umoci'))(
  'the status page',
  () => {
    const cleanup = new Cleanup();
    let browser: Browser;
    let snapyard: ReturnType<typeof commandLine>;
    let url: string;
    let gatewayUrl: string;
    let log = '';
    let parent: string;
    let child: string;

    async function startServer(...args: string[]): Promise<string> {
      const server = snapyard.start(...args, '--listen', '127.0.0.1:0');
      const closed = once(server, 'close');
      cleanup.defer(async () => void (server.kill() && (await closed)));
      server.stderr.on('data', (bytes) => (log += bytes));
      const [line] = await once(createInterface(server.stdout), 'line');
      return /http\S+/.exec(line)![0];
    }

    beforeAll(async () => {
      const homes = await testHomes();
      cleanup.defer(homes.remove);
      enterOwnHost();
      await buildTestTemplate(homes.newSettings());
      snapyard = commandLine(homes.newHome(), {
        ...homes.variables,
        SNAPYARD_LOG_LEVEL: 'debug',
        SNAPYARD_CLUSTER_SECRET: randomUUID(),
      });
      const scheduler = await startServer('scheduler');
      url = await startServer('serve', '--node-id', 'alpha', '--warm-pool', '0', '--schedulers', scheduler);
      gatewayUrl = await startServer('gateway', '--schedulers', scheduler);
      parent = (await snapyard.json('sandbox', 'create', 'base')).id;
      await snapyard.ok('sandbox', 'snapshot', parent, '--name', 'branch:v1');
      [{ id: child }] = await snapyard.json('sandbox', 'fork', parent, '--count', '1');
      browser = await launchChromium();
      cleanup.defer(() => browser.close());
    });
    afterAll(() => cleanup[Symbol.asyncDispose]());

    it('shows a daemon to a read-only key, follows changes, and closes when the key is revoked', async () => {
      const { key } = await snapyard.json('key', 'add', 'viewer', '--role', 'read-only');
      const { page, giveKey, rowsOf, requested, faults } = await openStatusPage(browser, url);
      expect(await page.content()).not.toContain(parent);
      for (const wrong of ['e2b_wrong', 'ключ']) {
        await giveKey(wrong);
        await expect.poll(() => page.getByLabel('API key').inputValue(), SOON).toBe('');
        expect(await page.getByRole('status').innerText()).toBe('That key was refused.');
      }

      await giveKey(key);
      const { logicalBytes } = await snapyard.json('du');
      await page
        .locator('#storage')
        .getByText(`for ${formatSize(logicalBytes)} logical`)
        .waitFor();
      expect((await rowsOf('templates')).map(([name]) => name)).toEqual(['base:latest', 'branch:v1']);
      expect(await page.locator('#templates tr:has-text("branch:v1") .turn').count()).toBe(1);
      expect(await page.locator('#cache').innerText()).toMatch(/% of [\d,]+ reads.*From the store\s+[1-9]/s);
      expect(await page.locator('#restores').innerText()).toMatch(/\d m?s median/);
      expect((await rowsOf('nodes')).map((row) => row.slice(0, 2))).toEqual([['alpha', 'ready']]);
      expect((await rowsOf('sandboxes')).map((row) => row.slice(0, 4))).toEqual([
        [child, 'running', expect.stringContaining('base'), parent],
        [parent, 'running', expect.stringContaining('base'), '–'],
      ]);

      await snapyard.ok('sandbox', 'pause', child);
      await page.getByText('1 running, 1 paused').waitFor();
      expect(await page.evaluate('localStorage.length + sessionStorage.length + document.cookie.length')).toBe(0);
      await snapyard.ok('key', 'revoke', 'viewer');
      await page.getByLabel('API key').waitFor();
      expect(await page.content()).not.toContain(parent);
      expect(new Set(requested)).toEqual(new Set([`${url}/status`]));
      expect(faults).toEqual([]);
      expect(log).toContain('/status');
      expect(log).not.toContain(key);
    });

    it('shows the same through a gateway', async () => {
      const { page, giveKey, rowsOf, faults } = await openStatusPage(browser, gatewayUrl);
      expect(await page.content()).not.toContain(parent);
      await giveKey((await snapyard.ok('key', 'show')).stdout);
      await page.locator('#storage .headline').waitFor();
      expect((await rowsOf('templates')).map(([name]) => name)).toEqual(['base:latest', 'branch:v1']);
      expect((await rowsOf('nodes')).map(([id]) => id)).toEqual(['alpha']);
      expect((await rowsOf('sandboxes')).map(([id]) => id)).toContain(parent);
      expect(faults).toEqual([]);
    });

    describe("a real guest's files", () => {
      const NAME = `<img src=x onerror=alert(1)>&"'#?`;
      const TEXT = '</pre><script>alert(1)</script>\n';
      let key: string;
      const get = (path: string, as = key) =>
        fetch(`${gatewayUrl}/repository/refs/${path}`, { headers: { 'x-api-key': as } });

      beforeAll(async () => {
        key = (await snapyard.ok('key', 'show')).stdout.trim();
        const script = 'mkdir -p /work/many; cd /work; printf %s "$2" > "$1"; cd many; touch $(seq 210)';
        await snapyard.ok('sandbox', 'exec', parent, '--', 'sh', '-c', script, 'sh', NAME, TEXT);
        await snapyard.ok('sandbox', 'snapshot', parent, '--name', 'work/done:v2');
      });

      it('are read through a gateway, in pages, by a user and not by a read-only key', async () => {
        const paths: string[] = [];
        for (let token: string | null = ''; token !== null; ) {
          const response = await get(`work%2Fdone:v2/files?path=/work&recursive=true&limit=150&nextToken=${token}`);
          paths.push(...((await response.json()) as Array<{ path: string }>).map(({ path }) => path));
          token = response.headers.get('x-next-token');
        }
        const found = await snapyard.ok('sandbox', 'exec', parent, '--', 'find', '/work', '-mindepth', '1');
        expect(paths).toEqual(found.stdout.trim().split('\n').sort());

        const path = encodeURIComponent(`/work/${NAME}`);
        const content = await get(`work%2Fdone:v2/files/content?path=${path}`);
        expect([await content.text(), content.headers.get('content-disposition')]).toEqual([TEXT, 'attachment']);
        expect(await (await get(`branch:v1/files/diff/work%2Fdone:v2?path=${path}&patch=true`)).json()).toMatchObject([
          { path: `/work/${NAME}`, change: 'added', patch: expect.stringContaining(`+${TEXT}`) },
        ]);
        const input = Buffer.from(await (await get('work%2Fdone:v2/files/archive?path=/work')).arrayBuffer());
        expect(String(execFileSync('tar', ['-xO', `work/${NAME}`], { input }))).toBe(TEXT);
        expect((await get('work%2Fdone:v2/files/content?path=/none')).status).toBe(404);
        const viewer = await snapyard.json('key', 'add', 'no-files', '--role', 'read-only');
        expect((await get('work%2Fdone:v2/files', viewer.key)).status).toBe(403);

        const { page, giveKey } = await openStatusPage(browser, gatewayUrl);
        await giveKey(viewer.key);
        await page.getByRole('link', { name: 'Names' }).click();
        await page.getByRole('link', { name: 'work/done:v2' }).click();
        await page.getByText('Files need a key with the role user').waitFor();
      });

      it('are browsed as text, from the names and from the fork tree', async () => {
        const { page, giveKey, rowsOf, faults } = await openStatusPage(browser, gatewayUrl);
        const follow = (name: string) => page.getByRole('link', { name, exact: true }).click();
        await giveKey(key);
        await page.locator('#nodes').waitFor();
        await follow('Names');
        await page.getByLabel('Name or pattern').fill('work/*');
        await page.getByRole('button', { name: 'Filter' }).click();
        await expect.poll(async () => (await rowsOf('names')).map(([name]) => name), SOON).toEqual(['work/done:v2']);
        for (const name of ['work/done:v2', 'work', NAME]) await follow(name);
        expect(await page.locator('#files pre').textContent()).toBe(TEXT);
        expect(await page.locator('main img, main script').count()).toBe(0);
        await page.goBack();
        for (const name of ['many', 'Next page']) await follow(name);
        await expect.poll(async () => (await rowsOf('files')).length, SOON).toBe(10);

        await follow('Fork tree');
        await page.locator('#tree tr:has-text("work/done:v2")').getByRole('link', { name: 'Changes' }).click();
        await page.getByText('from branch:v1 to work/done:v2').waitFor();
        const row = page.locator('#diff li', { hasText: NAME }).first();
        await row.getByText('Patch').click();
        expect(await row.innerText()).toContain(`+${TEXT.trim()}`);
        expect(await page.locator('main img, main script').count()).toBe(0);
        await page.getByLabel('Changes since').fill('absent');
        await page.getByRole('button', { name: 'Compare' }).click();
        await page.locator('.problem', { hasText: 'absent' }).waitFor();
        expect(faults).toEqual([]);
      });

      it("come with a warning from a paused sandbox's checkpoint, which is exported as the kernel shows it", async () => {
        const { id } = await snapyard.json('sandbox', 'create', 'base');
        await snapyard.ok('sandbox', 'exec', id, '--', 'sh', '-c', 'echo kept | dd of=/synced conv=fsync');
        const { checkpoint } = await snapyard.json('sandbox', 'pause', id, '--wait');
        expect(await snapyard.ok('files', 'cat', checkpoint.id, '/synced')).toMatchObject({
          stdout: 'kept\n',
          stderr: expect.stringContaining('unsynced writes may be missing'),
        });
        expect((await get(`${checkpoint.id}/files`)).headers.get('snapyard-warning')).toContain('unsynced writes');
        expect((await snapyard.ok('files', 'ls', 'work/done:v2')).stderr).not.toContain('unsynced writes');

        const [disk, layout] = [join(scratchDir(), 'disk'), scratchDir()];
        await snapyard.ok('export', checkpoint.id, '--disk-file', disk, '--oci', `oci:${layout}:paused`);
        // A mount replays the journal.
        inMountedDisk(disk, 'rw', 'true');
        expect(folderTree(unpacked(layout, 'paused'))).toEqual(diskTree(disk));
      });
    });

    it('takes the key from a header only, offers nothing but reading, and gives out no token', async () => {
      const key = (await snapyard.ok('key', 'show')).stdout.trim();
      const headers = { 'x-api-key': key };
      expect((await fetch(`${url}/status?key=${key}`)).status).toBe(401);
      expect((await fetch(`${url}/status`, { headers: { 'x-api-key': 'wrong' } })).status).toBe(401);
      expect((await fetch(`${url}/status`, { headers, method: 'POST' })).status).toBe(404);
      const detail = JSON.parse(await (await fetch(`${url}/sandboxes/${parent}`, { headers })).text());
      const report = await (await fetch(`${url}/status`, { headers })).text();
      expect(report).toContain(parent);
      expect(report).not.toContain(detail.envdAccessToken);
    });

    it('keeps every text as text, in light and dark, and says when its figures are old', async () => {
      const text = `"'></td></main><img src=x onerror=alert(1)><script>alert(1)</script>&amp;`;
      const counts = { running: 0, paused: 0, lost: 1, pendingCommits: 0, memoryBytes: 0, maxMemoryBytes: 0 };
      const cache = { hits: 0, misses: 0, cacheBytes: 0, peerBytes: 0, storeBytes: 0 };
      const row = { id: text, names: [text], depth: 0, isLastChild: true, createdMs: 0, logicalBytes: 1 };
      const sandbox = { id: text, node: text, template: text, forkedFrom: text, revision: 1, createdMs: 0 };
      const report: StatusReport = {
        repository: { tree: { rows: [row], isCut: false }, usage: null, released: 0 },
        nodes: [{ id: text, vmm: text, isDraining: false, ...counts, cache, starts: [] }],
        sandboxes: [{ ...sandbox, state: 'lost', cpus: 1, memoryBytes: 1 }],
        problems: [text],
      };
      const keys = { identify: () => ({ name: 'any', role: 'read-only' as const }) };
      const api = createApi({ keys, metrics: new HttpMetrics(), whyNotReady: () => undefined });
      addStatusRoute(api, async () => report);
      await using serving = new Cleanup();
      const listener = serving.use(await Listener.open({ address: { host: '127.0.0.1', port: 0 }, api }));
      const { page, giveKey, faults } = await openStatusPage(browser, listener.url);
      await giveKey('any');
      await page.locator('#nodes').waitFor();
      expect((await page.locator('main').textContent())!.split(text).length - 1).toBe(9);
      expect(await page.locator('main img, main script').count()).toBe(0);
      expect(await page.content()).not.toContain('NaN');
      expect(faults).toEqual([]);

      const background = () => page.evaluate('getComputedStyle(document.body).backgroundColor');
      const light = await background();
      await page.emulateMedia({ colorScheme: 'dark' });
      expect(await background()).not.toBe(light);
      await expect(page.addScriptTag({ content: 'document.title = "ran"' })).rejects.toThrow(/Content Security Policy/);

      await serving[Symbol.asyncDispose]();
      await page.getByText('These figures are old.').waitFor();
    });
  },
);
