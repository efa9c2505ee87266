import { errorMessage, mapConcurrent } from '../../core/index.js';
import { mergeReports, type StatusReport } from '../../server/index.js';
import { NODE_CALLS } from '../protocol.js';
import type { Fleet } from './fleet.js';

const CONCURRENT_CALLS = 64;
/** A node waits up to a second for its measurements. */
const TIMEOUT_MS = 5000;

function trouble(problem: string): StatusReport {
  return { repository: null, nodes: [], sandboxes: [], problems: [problem] };
}

/** Every gateway asks the same node about the repository, so that only one measures it. */
export async function gatherStatus(fleet: Fleet): Promise<StatusReport> {
  const [measurer] = fleet.ordered('status');
  const nodes = fleet.all.sort((a, b) => a.id.localeCompare(b.id, 'en', { numeric: true }));
  const reports = await mapConcurrent(nodes, CONCURRENT_CALLS, async (node) => {
    if (node.state === 'dead') return trouble(`The node ${node.id} is gone.`);
    return fleet.link
      .call(node, NODE_CALLS.status, { hasRepository: node.id === measurer?.id }, AbortSignal.timeout(TIMEOUT_MS))
      .catch((error: unknown) => trouble(errorMessage(error)));
  });
  return mergeReports(reports);
}
