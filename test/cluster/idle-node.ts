import type { NodeFacts } from '../../cluster/protocol.js';

export const IDENTITY = {
  vmm: 'firecracker',
  version: '1.16.1',
  snapshotFormat: '8.0.0',
  accelerator: 'kvm',
  architecture: 'x86_64',
  cpu: 'one',
  layout: 1,
};

/** A heartbeat's facts, for tests and simulations of the scheduler. */
export function idleNode(id: string, maxMemoryBytes: number): NodeFacts {
  const usage = { running: 0, paused: 0, lost: 0, pendingCommits: 0, memoryBytes: 0, isDraining: false };
  const starts = { count: 0, medianMs: 0, p99Ms: 0 };
  return {
    id,
    url: `http://${id}.invalid`,
    identity: IDENTITY,
    usage: { ...usage, maxMemoryBytes, maxSandboxes: 1024 },
    cache: {},
    starts,
  };
}
