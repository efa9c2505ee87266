import * as z from 'zod/mini';
import type { DocumentFormat } from './document.js';
import { listOf } from './fields.js';

/** A stretch of sorted rows in a local file. Each is a key, a NUL and JSON. A change to what a memo's rows mean needs a new version. */
export const ROW_BLOCK: DocumentFormat<{ rows: string[] }> = {
  noun: 'block of rows',
  magic: 'SYRW',
  version: 1,
  schema: z.object({ rows: listOf(z.string()) }),
};
