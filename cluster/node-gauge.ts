import { Gauge } from 'prom-client';
import type { HttpMetrics } from '../server/index.js';
import { NODE_STATUS, type NodeStatus } from './protocol.js';

export function watchNodes({ registry }: HttpMetrics, nodes: () => NodeStatus[]): void {
  new Gauge({
    name: 'snapyard_cluster_nodes',
    help: 'Nodes, by state.',
    labelNames: ['state'],
    registers: [registry],
    collect(): void {
      for (const state of NODE_STATUS.shape.state.options) this.set({ state }, 0);
      for (const { state } of nodes()) this.inc({ state });
    },
  });
}
