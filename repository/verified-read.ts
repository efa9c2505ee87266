import { damaged, isKind, retry, type SnapyardError, unavailable } from '../core/index.js';
import { type DocumentFormat, decodeDocument } from '../formats/index.js';
import type { Backend, ReadOptions } from './backends/backend.js';
import { CONFIG_KEY, PREFIXES } from './keys.js';

/** Bytes can be spoiled on the way, so stored data is called damaged only after this many bad reads. */
const READ_ATTEMPTS = 10;
const CHECK_HINT = 'Run snapyard check --read-data to see what is affected, and --repair to mend it.';
const REF_HINT = 'Remove that name with snapyard rm, then tag or copy its snapshot back before the next prune.';

/** Repeats a read whose bytes fail verification. It is the one place that does. */
export function retryingDamage<T>(backend: Backend, key: string, read: (attempt: number) => Promise<T>): Promise<T> {
  const onFailure = (error: unknown, failures: number): undefined => {
    if (!isKind(error, 'damaged') || error.code !== 'damaged-object') throw error;
    if (failures < READ_ATTEMPTS) return;
    throw damagedData(backend, key, error);
  };
  return retry(read, { firstPauseMs: 0, onFailure });
}

export function damagedData(backend: Backend, key: string, fault: SnapyardError): SnapyardError {
  const hint = key.startsWith(PREFIXES.refs) ? REF_HINT : CHECK_HINT;
  return damaged('damaged-data', `${key} in ${backend.location} is damaged: ${fault.message}.`, hint, fault);
}

/** Undefined when the object does not exist. */
export function getVerified<T>(
  backend: Backend,
  key: string,
  decode: (bytes: Buffer) => T,
  options?: ReadOptions,
): Promise<T | undefined> {
  return retryingDamage(backend, key, async () => {
    const bytes = await backend.get(key, options);
    return bytes && decode(bytes);
  });
}

export function getDocument<T>(
  backend: Backend,
  key: string,
  format: DocumentFormat<T>,
  signal?: AbortSignal,
): Promise<T | undefined> {
  return getVerified(backend, key, (bytes) => decodeDocument(format, bytes), { signal });
}

export function missingObject(backend: Backend, key: string): SnapyardError {
  return damaged('missing-object', `${key} is missing from ${backend.location}.`, CHECK_HINT);
}

/** A shared folder that is not mounted just now looks empty. That is an outage, which a running guest waits out. */
export async function explainMissing(backend: Backend, key: string, signal?: AbortSignal): Promise<SnapyardError> {
  // The folder may have come back since the object was missed, so that is looked for again.
  const isBack = async (): Promise<boolean> =>
    (await backend.get(key, { range: { offset: 0, length: 1 }, signal })) !== undefined;
  if ((await exists(backend, CONFIG_KEY, signal)) && !(await isBack())) return missingObject(backend, key);
  return unavailable(
    'repository-gone',
    `${backend.location} no longer holds a repository.`,
    'Check that it is still mounted.',
  );
}

export async function exists(backend: Backend, key: string, signal?: AbortSignal): Promise<boolean> {
  return (await backend.get(key, { signal })) !== undefined;
}
