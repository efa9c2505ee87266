// A cold restore of a sandbox's 100th snapshot beside one of its first, from MinIO with 30 ms added to each request.

import { mkdtempSync } from 'node:fs';
import { join } from 'node:path';
import { parseRefName } from '../../core/index.js';
import { openNode } from '../../node/index.js';
import { Orchestrator } from '../../runtime/index.js';
import { FaultProxy } from '../../test/support/fault-proxy.js';
import { startMinio } from '../../test/support/minio.js';
import { buildPythonTemplate, runInGuest, TEMPLATE } from '../guests.js';
import { type BenchContext, percentile, runSnapyard } from '../measure.js';

const GENERATIONS = 100;
const RUNS = 5;

export async function run(context: BenchContext): Promise<void> {
  await using server = await startMinio();
  await using proxy = await FaultProxy.start(server.endpoint);
  const repository = { SNAPYARD_REPO: server.newLocation() };
  // The AWS SDK takes its credentials from this process's own environment.
  const outer = process.env;
  process.env = { ...outer, ...server.environment() };
  try {
    const { settings } = await buildPythonTemplate(context, repository);
    await using storage = await openNode(settings);
    await using node = await Orchestrator.open(storage);
    const { id } = await node.create({ template: TEMPLATE, ttlMs: 3_600_000 });
    for (let generation = 1; generation <= GENERATIONS; generation++) {
      const { agent } = await node.reach(id);
      await runInGuest(agent, 'dd', 'if=/dev/urandom', `of=/data-${generation}`, 'bs=64k', 'count=1', 'conv=fsync');
      await node.snapshot(id, { name: parseRefName(`generation:${generation}`) });
    }
    await node.remove(id);
  } finally {
    process.env = outer;
  }

  proxy.delayMs = 30;
  const samples = [1, GENERATIONS].map((generation) => ({ generation, seconds: [] as number[], requests: 0 }));
  for (let round = 0; round < RUNS; round++) {
    for (const sample of samples) {
      proxy.resetCounts();
      const args = ['run', `generation:${sample.generation}`, '--', 'true'];
      const home = mkdtempSync(join(context.scratchDir, 'cold-'));
      sample.seconds.push(
        (await runSnapyard(home, args, { ...repository, ...server.environment(proxy.endpoint) })).seconds,
      );
      sample.requests = proxy.requests.length;
    }
  }
  const [first, last] = samples;
  if (!first || !last) return;
  const measure = `Cold restore of generation ${GENERATIONS}`;
  const name = 'the first';
  const peer = { name, value: percentile(first.seconds, 0.5) };
  context.report({ measure, unit: 's', ours: percentile(last.seconds, 0.5), peer, target: { atMost: 1.2 } });
  context.report({
    measure: `${measure}: requests`,
    unit: '',
    ours: last.requests,
    peer: { name, value: first.requests },
  });
}
