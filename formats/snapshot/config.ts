import * as z from 'zod/mini';
import type { DocumentFormat } from './document.js';
import { nonceField } from './fields.js';

/** Marks a folder or prefix as a repository. Its version is that of the repository as a whole. */
export const CONFIG: DocumentFormat<{ id: string }> = {
  noun: 'repository',
  magic: 'SYRP',
  version: 1,
  schema: z.object({ id: nonceField }),
};
