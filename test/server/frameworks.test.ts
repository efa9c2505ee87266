// What training frameworks rely on.
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { Sandbox } from 'e2b';
import { afterAll, beforeAll, describe, expect, it } from 'vitest';
import { enterOwnHost } from '../runtime/own-host.js';
import { hasPrograms, hasRoot } from '../support/requirements.js';
import { withBaseTemplate } from './base-template.js';
import { startDaemon, type TestDaemon } from './daemon.js';

const PATIENCE = { timeout: 120_000, interval: 250 };

describe.runIf(hasRoot() && hasPrograms('qemu-system-x86_64', 'busybox'))(
  'a daemon with room for two',
  { timeout: 280_000 },
  () => {
    let home: string;
    let variables: Record<string, string>;
    let daemon: TestDaemon;
    const options = () => ({ apiUrl: daemon.url, sandboxUrl: daemon.url, domain: 'localhost', apiKey: daemon.key });
    const create = (more = {}) => daemon.call('POST', '/v2/sandboxes', { templateID: 'base', ...more });
    const detailOf = async (id: string) => (await daemon.call('GET', `/sandboxes/${id}`)).body;
    const remove = (id: string) => daemon.call('DELETE', `/sandboxes/${id}`);

    beforeAll(async () => {
      home = mkdtempSync(join(tmpdir(), 'snapyard-test-'));
      variables = { ...(await withBaseTemplate(home)), SNAPYARD_MAX_SANDBOXES: '2' };
      enterOwnHost();
      daemon = await startDaemon(home, variables);
    });
    afterAll(async () => {
      await daemon?.stop();
      rmSync(home, { recursive: true, force: true });
    });

    it('tells each guest who it is, also after a fork, and has a third wait for room', async () => {
      const parent = await Sandbox.create('base', options());
      const [{ sandbox: child }] = (await daemon.call('POST', `/sandboxes/${parent.sandboxId}/fork`, {})).body;
      for (const id of [parent.sandboxId, child.sandboxID]) {
        const { stdout } = await (await Sandbox.connect(id, options())).commands.run(
          'echo $E2B_SANDBOX $E2B_SANDBOX_ID $E2B_TEMPLATE_ID',
        );
        expect(stdout).toBe(`true ${id} base\n`);
      }
      const refused = await create();
      const body = { error_code: 'node-full', message: expect.stringContaining('maximum number of concurrent') };
      expect([refused, refused.headers.get('retry-after')]).toMatchObject([{ status: 429, body }, null]);

      const waiting = create();
      await parent.commands.run('sleep 0.5');
      await parent.kill();
      const { status, body: third } = await waiting;
      expect(status).toBe(201);
      await Promise.all([child, third].map(({ sandboxID }) => remove(sandboxID)));
    });

    it('does twenty equal builds once, and keeps PATH through a profile that resets it', async () => {
      const steps = [
        [
          'RUN',
          'echo export PATH=/usr/bin:/bin > /etc/profile; mkdir /venv; printf "#!/bin/sh\\necho own" > /venv/which-one; chmod +x /venv/*',
        ],
        ['ENV', 'PATH', '/venv:$PATH', 'OTHER', 'only in the build'],
        ['RUN', 'which-one > /built; echo it-has-run'],
      ].map(([type, ...args]) => ({ type, args }));
      const paths = await Promise.all(
        Array.from({ length: 20 }, async (_, at) => {
          const { templateID, buildID } = (
            await daemon.call('POST', '/v3/templates', { name: `task-${at % 10}`, memoryMB: 192 })
          ).body;
          const path = `/templates/${templateID}/builds/${buildID}`;
          expect((await daemon.call('POST', `/v2${path}`, { fromTemplate: 'base', steps })).status).toBe(202);
          return `${path}/status`;
        }),
      );
      const states = () => Promise.all(paths.map(async (path) => (await daemon.call('GET', path)).body));
      await expect
        .poll(async () => (await states()).every(({ status }) => ['ready', 'error'].includes(status)), {
          ...PATIENCE,
          interval: 1000,
        })
        .toBe(true);
      expect((await states()).map(({ status, reason }) => reason ?? status)).toEqual(Array(20).fill('ready'));
      expect((await states()).flatMap(({ logs }) => logs).filter((line) => line.trim() === 'it-has-run')).toHaveLength(
        1,
      );

      const sandbox = await Sandbox.create('task-3', options());
      expect((await sandbox.commands.run('cat /built; which-one; echo $OTHER')).stdout).toBe('own\nown\n\n');
      expect((await sandbox.commands.run('echo $PATH', { envs: { PATH: '/given:/bin' } })).stdout).toBe(
        '/given:/bin\n',
      );
      const screen: Uint8Array[] = [];
      const terminal = await sandbox.pty.create({
        cols: 80,
        rows: 24,
        onData: (data) => void screen.push(data),
      });
      await sandbox.pty.sendInput(terminal.pid, Buffer.from('echo "<$(which-one)>"; exit\n'));
      await terminal.wait();
      expect(String(Buffer.concat(screen))).toContain('<own>');
      await sandbox.kill();
    });

    it('removes a paused sandbox after its own retention or the daemon’s, and by default never', async () => {
      const paused = async (more = {}) => {
        const { sandboxID } = (await create(more)).body;
        await daemon.call('POST', `/sandboxes/${sandboxID}/pause`, { wait: true });
        return sandboxID;
      };
      const [plain, lasting, changed, brief] = [
        await paused(),
        await paused({ pausedRetentionSeconds: 365 * 86_400 }),
        await paused(),
        await paused({ pausedRetentionSeconds: 1 }),
      ];
      expect(await detailOf(plain)).toMatchObject({ pausedRetentionSeconds: null, expiresAt: null });
      const { endAt, expiresAt } = await detailOf(lasting);
      expect(Date.parse(expiresAt) - Date.parse(endAt)).toBe(365 * 86_400_000);
      expect(
        (await daemon.call('PUT', `/sandboxes/${changed}/paused-retention`, { pausedRetentionSeconds: 1 })).status,
      ).toBe(204);
      const listed = async () => (await daemon.cli.json('sandbox', 'ls')).map(({ id }) => id).sort();
      await expect.poll(listed, PATIENCE).toEqual([plain, lasting].sort());
      expect((await detailOf(brief)).code).toBe(404);

      await daemon.stop();
      daemon = await startDaemon(home, { ...variables, SNAPYARD_PAUSED_TTL: '1s' });
      const running = (await create()).body.sandboxID;
      await expect.poll(listed, PATIENCE).toEqual([lasting, running].sort());
    });
  },
);
