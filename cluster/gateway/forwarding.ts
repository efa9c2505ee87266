import { text } from 'node:stream/consumers';
import { RESPONSE_ALREADY_SENT } from '@hono/node-server/utils/response';
import type { Context } from 'hono';
import type { z } from 'zod';
import { Failure, jsonAs } from '../../client/index.js';
import { notFound } from '../../core/index.js';
import { type ApiEnv, headerOf, relayResponse } from '../../server/index.js';
import { orNothing } from '../link.js';
import { NODE_CALLS, type NodeStatus } from '../protocol.js';
import type { Cluster, Handler } from './cluster.js';
import type { Fleet } from './fleet.js';
import type { ApiCall } from './relay.js';

const PASSED_HEADERS = ['retry-after', 'server-timing'];

/** A node's whole answer, for the gateway to look at before it passes it on. */
export class Answer {
  constructor(
    readonly status: number,
    private readonly content: string,
    private readonly headers: Record<string, string> = {},
  ) {}

  get errorCode(): string | undefined {
    return this.status >= 400 ? this.read(Failure)?.error_code : undefined;
  }

  read<T>(schema: z.ZodType<T>): T | undefined {
    return jsonAs(schema, this.content);
  }

  toResponse(): Response {
    const { status, content } = this;
    const headers = { ...(content && { 'content-type': 'application/json' }), ...this.headers };
    return new Response(content || null, { status, headers });
  }
}

/** `changes` replace fields of the body. */
async function callOf(c: Context<ApiEnv>, changes?: object): Promise<ApiCall> {
  const sent = ['GET', 'HEAD'].includes(c.req.method) ? undefined : await c.req.text();
  const body = sent && changes ? JSON.stringify({ ...JSON.parse(sent), ...changes }) : sent;
  return { request: c.env.incoming, caller: c.var.caller, body, signal: c.req.raw.signal };
}

export async function ask({ relay }: Cluster, node: NodeStatus, c: Context<ApiEnv>, changes?: object): Promise<Answer> {
  const answer = await relay.call(node, await callOf(c, changes));
  const headers = PASSED_HEADERS.map((name) => [name, headerOf(answer, name)]).filter(([, value]) => value);
  return new Answer(answer.statusCode ?? 502, await text(answer), Object.fromEntries(headers));
}

/** The answer streams. */
export async function pass(
  cluster: Cluster,
  node: NodeStatus,
  c: Context<ApiEnv>,
  changes?: object,
): Promise<Response> {
  relayResponse(await cluster.relay.call(node, await callOf(c, changes)), c.env.outgoing);
  return RESPONSE_ALREADY_SENT;
}

/** The replies of all living nodes that answer. */
export async function gather<T>(cluster: Cluster, c: Context<ApiEnv>, schema: z.ZodType<T>): Promise<T[]> {
  const { fleet } = cluster;
  const asked = fleet.living.map(async (node) => {
    await fleet.link.call(node, NODE_CALLS.ping, {});
    return (await ask(cluster, node, c)).read(schema);
  });
  return (await Promise.all(asked.map((reply) => reply.catch(orNothing)))).flatMap((reply) => (reply ? [reply] : []));
}

/** A request goes only to a node that has just proved itself, since one that was sent cannot safely be sent again. */
export async function firstAlive(fleet: Fleet, nodes: readonly NodeStatus[]): Promise<NodeStatus> {
  return (await fleet.askOne(NODE_CALLS.ping, {}, nodes)).node;
}

export async function namedNode(fleet: Fleet, id: string): Promise<NodeStatus> {
  if (!fleet.get(id)) await fleet.refresh();
  const node = fleet.get(id);
  if (node) return firstAlive(fleet, [node]);
  throw notFound('node-not-found', `There is no node ${JSON.stringify(id)}.`, 'List them with snapyard nodes.');
}

/** For what any node can do. One path keeps to one node, whose cache then helps, unless `?node=` names another. */
export const toAnyNode: Handler = async (cluster, c) => {
  const { fleet } = cluster;
  const chosen = c.req.query('node');
  return pass(cluster, await (chosen ? namedNode(fleet, chosen) : firstAlive(fleet, fleet.ordered(c.req.path))), c);
};
