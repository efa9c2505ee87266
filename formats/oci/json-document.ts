import type * as z from 'zod/mini';
import { badInput, errorMessage, formatSize, MiB } from '../../core/index.js';

/** The most that a manifest, an index or a config may take. Registries stop at 4 MiB. */
export const MAX_DOCUMENT_BYTES = 16 * MiB;

const HINT = 'The image is damaged, or is of a kind that cannot be built. Export or push it again.';

export function checkDocumentSize(sizeBytes: number, what: string): void {
  if (sizeBytes <= MAX_DOCUMENT_BYTES) return;
  throw badInput('document-too-large', `${what} is over the limit of ${formatSize(MAX_DOCUMENT_BYTES)}.`, HINT);
}

export function parseJsonDocument<T>(bytes: Buffer, schema: z.ZodMiniType<T>, what: string): T {
  checkDocumentSize(bytes.length, what);
  let value: unknown;
  try {
    value = JSON.parse(bytes.toString());
  } catch (error) {
    throw badInput('bad-image', `${what} is not JSON (${errorMessage(error)}).`, HINT);
  }
  const result = schema.safeParse(value);
  if (result.success) return result.data;
  const [issue] = result.error.issues;
  throw badInput('bad-image', `${what} is not valid at "${issue?.path.join('.')}": ${issue?.message}.`, HINT);
}
