// Each takes the place of the product's function of the same name.
// @ts-expect-error The bundle adds these names.
import { type DocumentFormat, decodeDocumentOriginal, encodeDocumentOriginal } from '../../../formats/index.js';
import { running } from '../scheduler.js';
import type { Guest } from './guest.js';

export async function openDriver() {
  return running.process!.node!.driver;
}

export async function openNetwork() {
  // The driver puts its guest here, and dialling the agent gives that guest.
  const network = {
    kind: 'tap',
    guest: undefined,
    connect: () => network.guest,
    async setRules() {},
    limit() {},
    async [Symbol.asyncDispose]() {},
  };
  return network;
}

export function connectAgent(
  dial: () => Guest,
  options: { hostname?: string; drives: unknown[]; signal: AbortSignal },
) {
  return dial().connect(options.signal, options.hostname, options.drives.length > 0);
}

/** Locks are granted, since a node starts a daemon only once the last has gone. The other calls are advice. */
export function systemCall() {
  return () => 0;
}

export const mountDevice = () => running.process!.node!.disk.openSync('/dev/null', 'r');
export const createMemoryFile = (name: string) => running.process!.node!.disk.createMemoryFile(name);

/** A node is never short. */
export const readHostMemory = () => ({ totalBytes: 2 ** 40, availableBytes: 2 ** 40 });
export function readProcessUse() {}

/** The few pages of a run are hashed in place. */
export function warmWorkers() {}

/** A hot set only fills the cache, and there is none. */
export function prepareHotSet() {}
export function localCopiesOf() {}
export async function recordHotSet() {}

export const agentBinary = async () => 'agent';
export const kernelDigest = async () => 'kernel';
export const hasKernel = () => true;

export const findBootFiles = () => running.process!.node!.writeBootFiles();

/** A node has one process. */
export async function lockWork() {}

/** Of one run. A WeakMap would slow every garbage collection. */
const documents = new Map<Buffer, { format: unknown; value: unknown }>();
let decodesAll = false;

/** Decoding takes a seventh of a run, so most runs remember what they have encoded. */
export function forgetDocuments(seed: number) {
  documents.clear();
  decodesAll = seed % 8 === 0;
}

export function encodeDocument(format: DocumentFormat<unknown>, value: unknown) {
  const parsed = format.schema.parse(value);
  const bytes = encodeDocumentOriginal({ ...format, schema: { parse: () => parsed } }, value);
  if (!decodesAll) documents.set(bytes, { format, value: parsed });
  return bytes;
}

export function decodeDocument(format: unknown, bytes: Buffer) {
  if (documents.get(bytes)?.format !== format)
    documents.set(bytes, { format, value: decodeDocumentOriginal(format, bytes) });
  return documents.get(bytes)!.value;
}
