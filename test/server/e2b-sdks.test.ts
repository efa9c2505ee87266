import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, beforeAll, describe, expect, it } from 'vitest';
import { enterOwnHost } from '../runtime/own-host.js';
import { hasPrograms, hasRoot } from '../support/requirements.js';
import { withBaseTemplate } from './base-template.js';
import { startDaemon, type TestDaemon } from './daemon.js';
import { runSdkFlow, SDK_FLOWS } from './sdk/flows.js';
import { pythonWithSdk } from './sdk/python-sdk.js';

describe.runIf(hasRoot() && hasPrograms('qemu-system-x86_64', 'busybox', 'python3'))('the official E2B SDKs', () => {
  let home: string;
  let python: string;
  let daemon: TestDaemon;

  beforeAll(async () => {
    home = mkdtempSync(join(tmpdir(), 'snapyard-test-'));
    const [variables, installed] = await Promise.all([withBaseTemplate(home), pythonWithSdk()]);
    python = installed;
    enterOwnHost();
    daemon = await startDaemon(home, variables);
  });
  afterAll(async () => {
    await daemon?.stop();
    rmSync(home, { recursive: true, force: true });
  });

  it.each(SDK_FLOWS)('%s runs, pauses, forks, snapshots, builds and kills', { timeout: 280_000 }, async (flow) => {
    expect(await runSdkFlow(flow, { ...daemon, python, scratchDir: home })).toBe('passed');
  });

  it('used both generations of routes, and left nothing behind', async () => {
    for (const route of ['/sandboxes', '/v2/sandboxes']) {
      expect(daemon.log()).toContain(`"POST ${route}"`);
      expect(daemon.log()).toContain(`"POST ${route}/:sandboxID/connect"`);
    }
    expect(await daemon.cli.json('sandbox', 'ls')).toEqual([]);
  });
});
