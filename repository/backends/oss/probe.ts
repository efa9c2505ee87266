import { readFile, writeFile } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { errorMessage, log, makeFolder } from '../../../core/index.js';
import { type Bucket, PRIVATE_FOLDER } from './bucket.js';
import type { Refusal } from './refusals.js';
import { sha256Hex } from './signature.js';

const PROBE_KEY = `${PRIVATE_FOLDER}probe`;
const PROBE_BYTES = Buffer.from('snapyard writes this object to learn whether the store has conditional writes.\n');
const MEMORY_VERSION = 1;
/** Another store may come to stand behind the same address. */
const MEMORY_MS = 24 * 3600 * 1000;

/**
 * Whether the store refuses writes whose condition is false. Some accept them without a word. A no is
 * remembered only for a single writer: anyone else is about to be refused, and will mend the store.
 */
export async function hasConditionalWrites(
  bucket: Bucket,
  { stateDir, singleWriter }: { stateDir: string; singleWriter?: boolean },
  signal?: AbortSignal,
): Promise<boolean> {
  const { endpoint, location } = bucket.address;
  const path = join(stateDir, 's3-probes', `${sha256Hex(`${endpoint.origin} ${location}`).slice(0, 32)}.json`);
  const remembered = await recall(path, bucket.world.nowMs());
  if (remembered === true || (remembered === false && singleWriter)) return remembered;

  const isConditional = await probe(bucket, signal);
  try {
    await makeFolder(dirname(path));
    await writeFile(path, JSON.stringify({ version: MEMORY_VERSION, probedMs: bucket.world.nowMs(), isConditional }));
  } catch (error) {
    log.debug("Cannot remember the probe's result.", { reason: errorMessage(error) });
  }
  return isConditional;
}

async function recall(path: string, nowMs: number): Promise<boolean | undefined> {
  try {
    const { version, probedMs, isConditional } = JSON.parse(await readFile(path, 'utf8'));
    return version === MEMORY_VERSION && Math.abs(nowMs - probedMs) < MEMORY_MS ? isConditional === true : undefined;
  } catch {
    return undefined;
  }
}

/** The object stays, so any number of writers can probe at once. */
async function probe(bucket: Bucket, signal?: AbortSignal): Promise<boolean> {
  await bucket.put(PROBE_KEY, PROBE_BYTES, signal);
  const expects = ({ status, code }: Refusal): boolean => status === 412 || status === 501 || code === 'NotImplemented';
  const isRefused = async (headers: Record<string, string>): Promise<boolean> => {
    const request = { method: 'PUT', key: PROBE_KEY, body: PROBE_BYTES, headers, expects, signal } as const;
    return (await bucket.retrier.run(() => bucket.write(request), signal))?.status === 412;
  };
  const verdicts = await Promise.all([
    isRefused({ 'if-none-match': '*' }),
    isRefused({ 'if-match': `"${'0'.repeat(32)}"` }),
  ]);
  return verdicts.every(Boolean);
}
