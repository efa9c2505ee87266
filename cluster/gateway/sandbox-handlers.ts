import { setTimeout as delay } from 'node:timers/promises';
import type { Context } from 'hono';
import { z } from 'zod';
import { errorOfFailure, Failure, NewSandbox, Resumption } from '../../client/index.js';
import { formatReference, MiB, parseReference, present, unavailable } from '../../core/index.js';
import { chooseSize, ROOM_WAIT_MS } from '../../runtime/index.js';
import { type ApiEnv, imageOfCreate, isFull, referenceOfTemplate } from '../../server/index.js';
import { orSilence } from '../link.js';
import { type Needs, NODE_CALLS, type NodeStatus } from '../protocol.js';
import type { Cluster, Handler } from './cluster.js';
import { type Fleet, MAX_NODES_TRIED, noNode } from './fleet.js';
import { type Answer, ask } from './forwarding.js';
import { type Located, ownerAway } from './locator.js';
import { withoutBuildId } from './work-handlers.js';

const MAX_ROUNDS = 8;
const ROUND_PAUSE_MS = 50;
const ROOM_PAUSE_MS = 1000;

/** No node is known to hold an image's disk, and any node can start it. */
const IMAGE_NEEDS: Needs = { snapshotId: '', memoryBytes: chooseSize({}).memoryBytes };
const TOO_LARGE = 'too-large-for-node';

const CREATED = z.object({ sandboxID: z.string() });

/** Any other failure could come again on every node, each time at the cost of a start. */
const FULL_OR_NOT_READY = [
  'node-full',
  'network-full',
  'out-of-descriptors',
  'out-of-threads',
  'too-many-connections',
  'node-starting',
  'node-draining',
  'node-stopping',
];

function isRefusal({ status, errorCode = '' }: Answer): boolean {
  return errorCode === TOO_LARGE || ([429, 503].includes(status) && FULL_OR_NOT_READY.includes(errorCode));
}

/** The best nodes for a start, for as long as more are wanted. */
async function* choices(fleet: Fleet, needs: Needs, except: string[] = []): AsyncGenerator<NodeStatus> {
  const tried = [...except];
  while (tried.length < MAX_NODES_TRIED) {
    const nodes = await fleet.place(needs, tried);
    if (nodes.length === 0) return;
    tried.push(...nodes.map(({ id }) => id));
    yield* nodes;
  }
}

/** Undefined when no node answers. When all refuse, it is the refusal of the best. */
async function offer(
  cluster: Cluster,
  nodes: AsyncIterable<NodeStatus> | Iterable<NodeStatus>,
  c: Context<ApiEnv>,
  changes?: object,
): Promise<{ node: NodeStatus; answer: Answer } | undefined> {
  let refused: { node: NodeStatus; answer: Answer } | undefined;
  for await (const node of nodes) {
    if (!(await cluster.fleet.link.call(node, NODE_CALLS.ping, {}).catch(orSilence))) continue;
    const answer = await ask(cluster, node, c, changes);
    if (!isRefusal(answer)) return { node, answer };
    // A node that is only full says more than one that is too small.
    if (!refused || refused.answer.errorCode === TOO_LARGE) refused = { node, answer };
  }
  return refused;
}

function whyNowhere(fleet: Fleet, needs: Needs): Error {
  const { identity } = needs;
  if (!identity || fleet.suitable(needs).length > 0 || !fleet.all.some(({ state }) => state === 'ready'))
    return noNode();
  const { vmm, version, accelerator, cpu } = identity;
  const message = `No ready node can restore what ${vmm} ${version} (${accelerator}, ${cpu}) made.`;
  return unavailable('incompatible-snapshot', message, 'Add such a node, or boot from the disk with memory: false.');
}

export const create: Handler = async (cluster, c) => {
  const { fleet, locator } = cluster;
  const request = NewSandbox.parse(await c.req.json());
  const image = imageOfCreate(request, cluster.settings);
  const templateID = image === undefined ? await withoutBuildId(fleet, present(request.templateID)) : undefined;
  const parse = request.exactTag ? parseReference : referenceOfTemplate;
  const usual =
    templateID === undefined ? IMAGE_NEEDS : await locator.needsOf(formatReference(parse(templateID)), request.memory);
  const needs = request.memoryMB ? { ...usual, memoryBytes: request.memoryMB * MiB } : usual;
  // Nodes remember these keys, so a repeat must reach the same one through any gateway.
  const key = c.req.header('idempotency-key');
  const drives =
    request.drives &&
    (await Promise.all(
      request.drives.map(async (drive) => ({ ...drive, templateID: await withoutBuildId(fleet, drive.templateID) })),
    ));
  const offerAround = (): ReturnType<typeof offer> =>
    offer(cluster, key ? fleet.suitable(needs, key) : choices(fleet, needs), c, { templateID, image, drives });
  const deadlineMs = performance.now() + ROOM_WAIT_MS;
  let offered = await offerAround();
  while (isFull(offered?.answer.errorCode) && performance.now() < deadlineMs) {
    await delay(ROOM_PAUSE_MS, undefined, { signal: c.req.raw.signal });
    offered = await offerAround();
  }
  if (!offered) throw whyNowhere(fleet, needs);
  // A node of 0.1.0 says so with a 503.
  if (isFull(offered.answer.errorCode) && offered.answer.status === 503)
    throw errorOfFailure(present(offered.answer.read(Failure)));
  const created = offered.answer.read(CREATED);
  if (created) locator.remember(created.sandboxID, offered.node);
  return offered.answer.toResponse();
};

/** Looks again whenever another node has taken the sandbox in between, as in a race to resume it. */
async function following(attempt: () => Promise<Answer>, signal: AbortSignal): Promise<Response> {
  for (let round = 1; ; round++) {
    const answer = await attempt();
    if (answer.errorCode !== 'sandbox-elsewhere' || round === MAX_ROUNDS) return answer.toResponse();
    await delay(ROUND_PAUSE_MS * round, undefined, { signal });
  }
}

/** Any node can act on a sandbox at rest, by taking it. */
async function askHolder(cluster: Cluster, located: Located, c: Context<ApiEnv>): Promise<Answer> {
  if (located.isHeld) return ask(cluster, located.answeredBy, c);
  if (located.state === 'running') throw ownerAway(located);
  const others = cluster.fleet.ordered().filter(({ id }) => id !== located.owner);
  const offered = await offer(cluster, others.slice(0, MAX_NODES_TRIED), c);
  if (!offered) throw noNode();
  return offered.answer;
}

const idOf = (c: Context<ApiEnv>): string => c.req.param('sandboxID') ?? '';

export const toOwner: Handler = (cluster, c) =>
  following(async () => askHolder(cluster, await cluster.locator.locate(idOf(c)), c), c.req.raw.signal);

/** The record speaks for an owner that does not. */
export const describe: Handler = async (cluster, c) =>
  (await ask(cluster, (await cluster.locator.locate(idOf(c))).answeredBy, c)).toResponse();

/** Starts a paused sandbox, or its children: on its own node if that can, and otherwise on the best that can. */
async function start(cluster: Cluster, c: Context<ApiEnv>, memory?: boolean): Promise<Answer> {
  const { fleet, locator } = cluster;
  const located = await locator.locateForStart(idOf(c), c.req.raw.signal);
  if (located.state !== 'paused') return askHolder(cluster, located, c);
  const own = located.isHeld ? await ask(cluster, located.answeredBy, c) : undefined;
  // A node may be keeping a sandbox that it cannot restore.
  if (own && !isRefusal(own) && own.errorCode !== 'incompatible-snapshot') return own;
  // The owner may have filled up just now, and only a commit can move.
  const moving = own ? await locator.locateForStart(located.id, c.req.raw.signal) : located;
  if (moving.state !== 'paused' || moving.checkpoint.state !== 'committed') return askHolder(cluster, moving, c);
  const needs = await locator.needsOf(moving.checkpoint.id, memory);
  const offered = await offer(cluster, choices(fleet, needs, moving.owner === null ? [] : [moving.owner]), c);
  if (offered && offered.answer.status < 300) await locator.noteMove(moving, offered.node);
  const answer = offered?.answer ?? own;
  if (!answer) throw whyNowhere(fleet, needs);
  return answer;
}

export const resume: Handler = async (cluster, c) => {
  const { memory } = Resumption.parse(await c.req.json());
  return following(() => start(cluster, c, memory), c.req.raw.signal);
};

export const fork: Handler = (cluster, c) => following(() => start(cluster, c), c.req.raw.signal);
