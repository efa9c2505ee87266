// What a node answers to schedulers, gateways and other nodes.
import { errorCode, errorMessage, ignoreKinds, isKind, log, mapConcurrent } from '../../core/index.js';
import { type SnapshotRecord, sharedLayersOf } from '../../formats/index.js';
import { findSnapshot, type Node } from '../../node/index.js';
import { listSandboxIds, readMember } from '../../repository/index.js';
import { chooseSize, type Orchestrator, restoreNeeds, type SandboxInfo } from '../../runtime/index.js';
import { type Daemon, listedSandboxOf, pageOfOwn, pageOfSandboxes, signatureTest } from '../../server/index.js';
import type { CallServer } from '../calls.js';
import { NODE_CALLS as CALLS, type Needs } from '../protocol.js';
import type { Heartbeats } from './heartbeats.js';

const CONCURRENT_READS = 32;

const orAbsent = ignoreKinds('not-found');

/** It lists every record, and reads only those that no node has spoken for. */
async function findStrays(node: Orchestrator, known: readonly string[], signal: AbortSignal): Promise<SandboxInfo[]> {
  const ids = new Set<string>();
  for await (const id of listSandboxIds(node.repository, signal)) ids.add(id);
  // A set of all that is known would be built in one go, which takes most of a second for a million.
  for (const id of known) ids.delete(id);
  const found = await mapConcurrent([...ids], CONCURRENT_READS, (id) =>
    node.get(id, signal).catch((error: unknown) => {
      if (!isKind(error, 'damaged') && errorCode(error) !== 'newer-format') return orAbsent(error);
      return void log.warn(`Sandbox ${id} is left out: ${errorMessage(error)}`);
    }),
  );
  return found.filter((info) => info !== undefined);
}

/** Leaves out those of daemons that only share the repository. */
async function ofCluster(
  { repository }: Orchestrator,
  sandboxes: SandboxInfo[],
  clusterId: string,
): Promise<SandboxInfo[]> {
  const owners = [...new Set(sandboxes.flatMap(({ node }) => node ?? []))];
  const members = await mapConcurrent(owners, CONCURRENT_READS, (owner) => readMember(repository, owner));
  const outsiders = new Set<string | null>(owners.filter((_, at) => members[at]?.clusterId !== clusterId));
  return sandboxes.filter(({ node }) => !outsiders.has(node));
}

/** Memory that no node can restore limits nothing: a boot may still work, and a restore is refused with the reason. */
function identityOf(record: SnapshotRecord): Needs['identity'] {
  try {
    return record.parts.memory && restoreNeeds(record).identity;
  } catch (error) {
    if (errorCode(error) !== 'incompatible-snapshot') throw error;
    return undefined;
  }
}

async function needsOf(node: Node, reference: string, signal: AbortSignal): Promise<Needs> {
  const record = await findSnapshot(node, reference, signal);
  const identity = identityOf(record);
  const layers = sharedLayersOf(record).map(({ id }) => id);
  return { snapshotId: record.id, layers, memoryBytes: chooseSize({}, record.resources).memoryBytes, identity };
}

export function addAnswers(calls: CallServer, daemon: Daemon, heartbeats: Heartbeats, clusterId: string): void {
  const { sandboxes: node, builds, jobs } = daemon;
  calls.on(CALLS.ping, () => ({}));
  calls.on(CALLS.needs, ({ reference }, signal) => needsOf(daemon.node, reference, signal));

  calls.on(CALLS.find, async ({ id }, signal) => {
    if (!heartbeats.isSureOfItsSandboxes) await node.verify([id]);
    const info = await node.get(id, signal).catch(orAbsent);
    if (!info) return null;
    const { node: owner, state, checkpoint, autoResume } = info;
    return { owner, state, checkpoint, autoResume, hasRoom: node.hasRoomFor(info.memoryBytes) };
  });

  calls.on(CALLS.take, async ({ id }, signal) => {
    await node.take(id, signal).catch(ignoreKinds('conflict'));
    return {};
  });

  calls.on(CALLS.strays, async ({ known }, signal) => {
    const strays = await findStrays(node, known, signal);
    return strays.map(({ id, node: owner, checkpoint }) => ({ id, owner, checkpointId: checkpoint.id }));
  });

  calls.on(CALLS.list, async ({ query, except, known, revisionsOf }, signal) => {
    if (known) {
      const strays = await ofCluster(node, await findStrays(node, known, signal), clusterId);
      return { page: pageOfSandboxes(strays.map(listedSandboxOf), query).items, revisions: [] };
    }
    const revisions = (revisionsOf ? node.listAmong(revisionsOf) : node.list()).map(
      ({ id, revision }): [string, number] => [id, revision],
    );
    const page = query.limit > 0 ? pageOfOwn(node, query, except).items : [];
    return { page, revisions, mayLack: node.mayListTooFew };
  });

  calls.on(CALLS.signer, (request) => {
    const isSigner = signatureTest(request);
    return node.list().find(({ tokens }) => isSigner(tokens.access))?.id ?? null;
  });
  calls.on(CALLS.work, ({ id }) => builds.find(id) ?? (jobs.list().some((job) => job.id === id) ? {} : null));
  calls.on(CALLS.awaitsUploads, ({ template }) => builds.awaitsSteps(template));
}
