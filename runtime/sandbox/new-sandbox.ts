// Checks what a creator asks for, and makes a new sandbox's data of it.
import { randomBytes, randomInt } from 'node:crypto';
import { badInput, checkLimit, formatSize, KiB, LIMIT_NAMES, notFound, shortened } from '../../core/index.js';
import { recordName, type SnapshotRecord } from '../../formats/index.js';
import { chooseSize } from '../machine/size.js';
import { parseEgressRules } from '../network/egress-policy.js';
import { DATA_VERSION, type SandboxData, timesFromNow } from './stored.js';
import { type CreateOptions, DEFAULT_TTL_MS, MAX_TTL_MS, type SandboxPolicy } from './types.js';

const ID_LENGTH = 20;
const MAX_PAUSED_TTL_MS = 36_525 * 86_400_000;
/** All of it goes into every write of the record. */
const MAX_POLICY_BYTES = 256 * KiB;
/** Linux's limit on a name, its value and the two bytes that go with them. */
const MAX_VARIABLE_BYTES = 128 * KiB;

/** It starts with a letter, so that it is also a host name. */
export function newSandboxId(): string {
  return Array.from({ length: ID_LENGTH }, (_, at) => randomInt(at === 0 ? 10 : 0, 36).toString(36)).join('');
}

export function isSandboxId(text: string): boolean {
  return text.length === ID_LENGTH && /^[a-z0-9]+$/.test(text);
}

export function checkTtl(ttlMs: number): number {
  if (ttlMs >= 0 && ttlMs <= MAX_TTL_MS) return Math.ceil(ttlMs);
  throw badInput('bad-ttl', `A TTL cannot be ${ttlMs} ms.`, `Give 0 to ${MAX_TTL_MS / 86_400_000} days.`);
}

export function checkPausedTtl(ttlMs: number | undefined): number | undefined {
  if (ttlMs === undefined || (ttlMs >= 0 && ttlMs <= MAX_PAUSED_TTL_MS)) return ttlMs && Math.ceil(ttlMs);
  throw badInput('bad-ttl', `A paused sandbox cannot be kept for ${ttlMs} ms.`, 'Give 0 to 100 years, or no limit.');
}

export function policyOf(options: Partial<SandboxPolicy>): SandboxPolicy {
  const { onTimeout = 'pause', onLoss = 'report', autoResume = false } = options;
  const { metadata = {}, env = {}, network = {}, extras = {}, limits } = options;
  parseEgressRules(network);
  for (const name of LIMIT_NAMES) checkLimit(name, limits?.[name] ?? 0);
  for (const [name, value] of Object.entries(env)) {
    if (Buffer.byteLength(`${name}=${value}`) >= MAX_VARIABLE_BYTES) {
      const message = `The variable ${JSON.stringify(shortened(name))} is over ${formatSize(MAX_VARIABLE_BYTES)}, so no command could start.`;
      throw badInput('bad-variable', message, 'Put large values in files.');
    }
    if (/^[^=\0]+$/.test(name) && !value.includes('\0')) continue;
    const hint = 'Give a name without "=", and no NUL in a name or a value.';
    throw badInput('bad-variable', `The variable ${JSON.stringify(shortened(name))} cannot be set.`, hint);
  }
  if (Buffer.byteLength(JSON.stringify([metadata, env, extras])) > MAX_POLICY_BYTES) {
    const message = `The metadata and variables are over ${formatSize(MAX_POLICY_BYTES)}.`;
    throw badInput('metadata-too-large', message, 'Put large values in files.');
  }
  const pausedTtlMs = checkPausedTtl(options.pausedTtlMs);
  return { onTimeout, onLoss, autoResume, pausedTtlMs, metadata, env, network, extras, ...(limits && { limits }) };
}

function freshFields(
  ttlMs: number,
): Pick<SandboxData, 'revision' | 'state' | 'tokens' | 'ttlMs' | `${'created' | 'started' | 'end'}Ms`> {
  const times = timesFromNow(ttlMs);
  const tokens = { access: randomBytes(32).toString('hex'), traffic: randomBytes(32).toString('hex') };
  return { revision: 0, state: 'running', tokens, createdMs: times.startedMs, ...times };
}

export function dataFromTemplate(options: CreateOptions, policy: SandboxPolicy, record: SnapshotRecord): SandboxData {
  const { disk } = record.parts;
  if (!disk) throw notFound('part-not-found', `${options.template} has no disk.`, 'Import it with --disk-file.');
  return {
    ...policy,
    ...freshFields(checkTtl(options.ttlMs ?? DEFAULT_TTL_MS)),
    ...chooseSize(options, record.resources),
    version: DATA_VERSION,
    committed: recordName(record),
    template: options.template,
    templateId: record.id,
    diskBytes: disk.size,
  };
}

export function dataOfChild(parentId: string, parent: SandboxData, ttlMs: number): SandboxData {
  return { ...parent, ...freshFields(ttlMs), forkedFrom: parentId, loss: undefined };
}
