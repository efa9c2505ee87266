import { z } from 'zod';
import { badInput, errorCode, type Settings } from '../../core/index.js';
import { ListedNode } from '../wire/node-schemas.js';
import { type ApiCall, callApi } from './call-api.js';
import { findServer } from './daemon-address.js';

async function callGateway<Reply>(settings: Settings, call: ApiCall<Reply>): Promise<Reply> {
  try {
    return (await callApi(await findServer(settings), call)).value;
  } catch (error) {
    if (!['route-not-found', 'no-daemon'].includes(errorCode(error) ?? '')) throw error;
    throw badInput('no-gateway', 'Only a gateway knows the nodes.', 'Give --server http://GATEWAY:8080.');
  }
}

export function listNodes(settings: Settings, signal: AbortSignal): Promise<ListedNode[]> {
  return callGateway(settings, { method: 'GET', path: '/nodes', reply: z.array(ListedNode), signal });
}

export async function drainNode(settings: Settings, id: string, signal: AbortSignal): Promise<void> {
  const path = `/nodes/${encodeURIComponent(id)}/drain`;
  await callGateway(settings, { method: 'POST', path, reply: z.unknown(), signal });
}
