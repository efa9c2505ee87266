import type * as z from 'zod/mini';
import { badInput, errorMessage, firstFault, formatSize, MiB, parseJson } from '../../core/index.js';

/** The most that a manifest, an index or a config may take. Registries stop at 4 MiB. */
export const MAX_DOCUMENT_BYTES = 16 * MiB;

/** Enough for an index that fills all of that with tagged images. */
const MAX_DOCUMENT_VALUES = 1_000_000;
export const MAX_LAYERS = 1000;
/** Of variables, labels, arguments, annotations and the like. */
export const MAX_LIST_ENTRIES = 10_000;
export const MAX_EXPOSED_PORTS = 200_000;

const HINT = 'The image is damaged, or is of a kind that cannot be built. Export or push it again.';

export function checkDocumentSize(sizeBytes: number, what: string): void {
  if (sizeBytes <= MAX_DOCUMENT_BYTES) return;
  throw badInput('document-too-large', `${what} is over the limit of ${formatSize(MAX_DOCUMENT_BYTES)}.`, HINT);
}

export function parseJsonDocument<T>(bytes: Buffer, schema: z.ZodMiniType<T>, what: string): T {
  checkDocumentSize(bytes.length, what);
  let value: unknown;
  try {
    value = parseJson(bytes, MAX_DOCUMENT_VALUES);
  } catch (error) {
    throw badInput('bad-image', `${what} is not JSON that can be read (${errorMessage(error)}).`, HINT);
  }
  const result = schema.safeParse(value);
  if (result.success) return result.data;
  throw badInput('bad-image', `${what} is not valid at ${firstFault(result.error.issues, 'its top')}.`, HINT);
}
