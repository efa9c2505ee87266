// Which nodes have joined a cluster. A daemon that merely shares the repository is never given up for dead.
import * as z from 'zod/mini';
import { blake3Hex } from '../core/index.js';
import { type DocumentFormat, encodeDocument } from '../formats/index.js';
import { PREFIXES } from './keys.js';
import type { Repository } from './repository.js';
import { getDocument } from './verified-read.js';

export interface MemberEntry {
  clusterId: string;
  url: string;
}

function memberFormat(): DocumentFormat<MemberEntry> {
  const schema = z.object({ clusterId: z.string(), url: z.string() });
  return { noun: 'cluster member', magic: 'SYCM', version: 1, schema };
}

const memberKey = (nodeId: string): string => `${PREFIXES.members}${blake3Hex(Buffer.from(nodeId)).slice(0, 32)}`;

export function writeMember({ backend }: Repository, nodeId: string, entry: MemberEntry): Promise<void> {
  return backend.put(memberKey(nodeId), encodeDocument(memberFormat(), entry));
}

export function readMember({ backend }: Repository, nodeId: string): Promise<MemberEntry | undefined> {
  return getDocument(backend, memberKey(nodeId), memberFormat());
}
