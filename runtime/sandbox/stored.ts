// What is stored of a sandbox: the data in its repository record, and the node's note of what is not there yet.
import * as z from 'zod/mini';
import { damaged, limitFields, unavailable } from '../../core/index.js';
import {
  countField,
  type DocumentFormat,
  idField,
  type RecordName,
  recordNameField,
  type SandboxRecord,
} from '../../formats/index.js';
import type { SandboxInfo } from './types.js';

export const DATA_VERSION = 1;

export interface SandboxData extends Omit<SandboxInfo, 'id' | 'node' | 'checkpoint'> {
  version: typeof DATA_VERSION;
  /** The last checkpoint that is committed. */
  committed: RecordName;
  /** Its owner's first revision, which tells a note of now from one of an earlier stay. 0.1.0 does not write it. */
  takenAt?: number | undefined;
}

export interface Note {
  data: SandboxData;
  /** The checkpoint, while it may be on this node only. */
  captureId?: string;
  isRemoved: boolean;
  bootId: string;
}

/** Pairs, because a user may choose a key such as `__proto__`, which object decoders drop. */
function pairsOf<Value>(value: z.ZodMiniType<Value>): z.ZodMiniType<Record<string, Value>, Array<[string, unknown]>> {
  return z.codec(z.array(z.tuple([z.string(), value])), z.custom<Record<string, Value>>(), {
    decode: (pairs) => Object.fromEntries(pairs),
    encode: (record) => Object.entries(record),
  });
}

const DATA = z.object({
  version: z.literal(DATA_VERSION),
  revision: countField,
  state: z.enum(['running', 'paused', 'lost']),
  committed: recordNameField,
  takenAt: z.optional(countField),
  template: z.string(),
  templateId: idField,
  forkedFrom: z.optional(z.string()),
  cpus: countField,
  memoryBytes: countField,
  diskBytes: countField,
  createdMs: countField,
  startedMs: countField,
  ttlMs: countField,
  endMs: countField,
  tokens: z.object({ access: z.string(), traffic: z.string() }),
  loss: z.optional(z.object({ atMs: countField, reason: z.string() })),
  onTimeout: z.enum(['pause', 'pause-disk', 'remove']),
  onLoss: z.enum(['report', 'roll-back']),
  autoResume: z.boolean(),
  pausedTtlMs: z.optional(countField),
  pausedTtlSetMs: z.optional(countField),
  metadata: pairsOf(z.string()),
  env: pairsOf(z.string()),
  extras: pairsOf(z.union([z.string(), z.number(), z.boolean()])),
  limits: z.optional(z.object(limitFields(z.optional(z.number())))),
  network: z.object({
    internet: z.optional(z.boolean()),
    allowOut: z.optional(z.readonly(z.array(z.string()))),
    denyOut: z.optional(z.readonly(z.array(z.string()))),
  }),
});

export const NOTE: DocumentFormat<Omit<Note, 'data'> & { data: unknown }> = {
  noun: 'sandbox note',
  magic: 'SYNT',
  version: 1,
  schema: z.object({ data: z.unknown(), captureId: z.optional(idField), isRemoved: z.boolean(), bootId: z.string() }),
};

export function encodeData(data: SandboxData): unknown {
  return z.encode(DATA, data);
}

export function decodeData(id: string, { data }: Pick<SandboxRecord, 'data'>): SandboxData {
  const parsed = DATA.safeParse(data);
  if (parsed.success) return parsed.data;
  const version = z.object({ version: countField }).safeParse(data).data?.version ?? DATA_VERSION;
  if (version > DATA_VERSION) {
    throw unavailable('newer-format', `Sandbox ${id} was written by a newer release.`, 'Upgrade snapyard.');
  }
  throw damaged('damaged-data', `The record of sandbox ${id} lacks the expected fields.`, 'Run snapyard check.');
}

export function describeSandbox(id: string, node: string | null, data: SandboxData, captureId?: string): SandboxInfo {
  const { version: _version, takenAt: _takenAt, committed, ...shown } = data;
  const checkpoint = { id: captureId ?? committed.id, state: captureId ? 'captured' : 'committed' } as const;
  return { id, node, ...shown, checkpoint };
}

/** When a paused sandbox is removed, if ever. */
export function expiryOf(
  {
    state,
    endMs,
    pausedTtlMs,
    pausedTtlSetMs = 0,
  }: Pick<SandboxInfo, 'state' | 'endMs' | 'pausedTtlMs' | 'pausedTtlSetMs'>,
  defaultTtlMs?: number,
): number | undefined {
  const ttlMs = pausedTtlMs ?? defaultTtlMs;
  return state === 'paused' && ttlMs !== undefined ? Math.max(endMs, pausedTtlSetMs) + ttlMs : undefined;
}

/** What becomes of a sandbox whose VM is gone, as its creator chose. */
export function afterLoss({ onLoss }: SandboxData, reason: string): Pick<SandboxData, 'state' | 'loss' | 'endMs'> {
  const atMs = Date.now();
  return { state: onLoss === 'roll-back' ? 'paused' : 'lost', loss: { atMs, reason }, endMs: atMs };
}

export function timesFromNow(ttlMs: number): Pick<SandboxData, 'startedMs' | 'ttlMs' | 'endMs'> {
  const startedMs = Date.now();
  return { startedMs, ttlMs, endMs: startedMs + ttlMs };
}
