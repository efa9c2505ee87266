import * as z from 'zod/mini';
import type { DocumentFormat } from './document.js';
import { nonceField } from './fields.js';

/** The first version of a repository that may hold delta frames. */
export const DELTA_FORMAT = 2;

/** Marks a folder or prefix as a repository. Its version is that of the repository as a whole. */
export const CONFIG: DocumentFormat<{ id: string }> = {
  noun: 'repository',
  magic: 'SYRP',
  version: DELTA_FORMAT,
  schema: z.object({ id: nonceField }),
};
