import type { Context } from 'hono';
import type { Orchestrator } from '../../runtime/index.js';
import type { ApiEnv } from '../http/api.js';

/**
 * Call it first, and its result last, with the sandboxes that the call has started or captured. Of several, each phase
 * is the slowest's. What a capture or a removal waited for beyond its VM is the store.
 */
export function timeCall(c: Context<ApiEnv>, sandboxes: Orchestrator): (...ids: string[]) => void {
  const sinceMs = performance.now();
  const earlier = sandboxes.timingOf(c.req.param('sandboxID') ?? '');
  return (...ids) => {
    const total = performance.now() - sinceMs;
    const events = ids.flatMap((id) => sandboxes.timingOf(id) ?? []).filter((event) => event !== earlier);
    const phases = new Map<string, number>();
    for (const [phase, ms] of events.flatMap(({ phaseMs }) => Object.entries(phaseMs)))
      phases.set(phase, Math.max(ms, phases.get(phase) ?? 0));
    if (!phases.has('store')) phases.set('store', Math.max(0, total - (events[0]?.totalMs ?? 0)));
    const metrics = [...phases.set('total', total)].map(([phase, ms]) => `${phase};dur=${ms.toFixed(1)}`);
    c.header('server-timing', metrics.join(', '));
  };
}
