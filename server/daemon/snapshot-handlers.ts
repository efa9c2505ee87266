import { randomBytes } from 'node:crypto';
import type { Snapshot } from '../../client/index.js';
import type { RefName } from '../../core/index.js';
import { UNSYNCED_LABEL } from '../../formats/index.js';
import { listNames } from '../../node/index.js';
import type { Api } from '../http/api.js';
import { e2bName, nameOfTemplate, parseWritableName } from '../routes/names.js';
import { pageOfRefs } from '../routes/paging.js';
import { SANDBOX_ROUTES as ROUTES } from '../routes/sandbox-routes.js';
import type { Daemon } from './daemon.js';
import { timeCall } from './server-timing.js';

/** Holds the id of the sandbox that a snapshot was taken of. */
const SANDBOX_LABEL = 'snapyard.sandbox';

function snapshotOf(name: RefName, id: string): Snapshot {
  return { snapshotID: e2bName(name), names: [e2bName(name)], buildID: id };
}

export function addSnapshotRoutes(api: Api, { node, sandboxes }: Daemon): void {
  api.openapi(ROUTES.snapshot, async (c) => {
    const { sandboxID } = c.req.valid('param');
    const { memory, exactTag, ...request } = c.req.valid('json');
    const name = (exactTag ? parseWritableName : nameOfTemplate)(
      request.name || `snapshot-${randomBytes(8).toString('hex')}`,
    );
    const labels = { ...request.labels, [SANDBOX_LABEL]: sandboxID };
    const setTiming = timeCall(c, sandboxes);
    const record = await sandboxes.snapshot(sandboxID, { name, memory, labels }, c.req.raw.signal);
    setTiming(sandboxID);
    return c.json({ ...snapshotOf(name, record.id), diskSynced: record.labels?.[UNSYNCED_LABEL] === undefined }, 201);
  });

  api.openapi(ROUTES.snapshots, async (c) => {
    const { sandboxID, name, ...paging } = c.req.valid('query');
    const wanted = name ? nameOfTemplate(name) : undefined;
    const pattern = wanted && (name?.includes(':') ? `${wanted.name}:${wanted.tag}` : wanted.name);
    const labels = [sandboxID ? `${SANDBOX_LABEL}=${sandboxID}` : SANDBOX_LABEL];
    const query = { pattern, labels, signal: c.req.raw.signal };
    const { items, headers } = await pageOfRefs(paging, (after) => listNames(node, { ...query, after }));
    return c.json(
      items.map((ref) => snapshotOf(ref, ref.id)),
      200,
      headers,
    );
  });
}
