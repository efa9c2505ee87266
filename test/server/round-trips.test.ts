import { describe, expect, it, onTestFinished } from 'vitest';
import { countRoundTrips, ROUND_TRIP_TARGETS, VARYING_CALL } from '../../bench/round-trips.js';
import { ServedNode } from '../../bench/served-node.js';
import { testHomes } from '../runtime/test-template.js';
import { commandLine } from '../support/cli.js';
import { FaultProxy } from '../support/fault-proxy.js';
import { hasMinio, startMinio } from '../support/minio.js';
import { hasPrograms, hasRoot } from '../support/requirements.js';
import { withBaseTemplate } from './base-template.js';

describe.runIf(hasRoot() && hasPrograms('qemu-system-x86_64', 'busybox') && hasMinio())('a daemon on S3', () => {
  it('waits for no more round trips than each call is allowed', { timeout: 400_000 }, async () => {
    await using server = await startMinio();
    await using proxy = await FaultProxy.start(server.endpoint);
    const homes = await testHomes();
    onTestFinished(homes.remove);
    await withBaseTemplate(homes.folder);
    const repo = server.newLocation();
    await commandLine(homes.folder, server.environment()).ok('copy', 'base', '--to', repo);
    const environment = {
      ...homes.variables,
      ...server.environment(proxy.endpoint),
      SNAPYARD_REPO: repo,
      SNAPYARD_LEARN: 'off',
    };

    const counts = await countRoundTrips(proxy, () =>
      ServedNode.start({ name: 'base', home: homes.newHome(), environment }),
    );
    expect([...counts.keys()].sort()).toEqual(Object.keys(ROUND_TRIP_TARGETS).sort());
    for (const [call, trips] of counts) {
      expect.soft(trips, call).toBeGreaterThan(0);
      if (call !== VARYING_CALL) expect.soft(trips, call).toBeLessThanOrEqual(ROUND_TRIP_TARGETS[call]);
    }
  });
});
