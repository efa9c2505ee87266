import type { z } from 'zod';
import { badInput, errorMessage, type SnapyardError } from '../../core/index.js';

export function badRequest(message: string): SnapyardError {
  return badInput('bad-request', message, 'Correct the request.');
}

/** Undefined unless `json` is JSON of that shape. */
export function jsonAs<T>(schema: z.ZodType<T>, json = ''): T | undefined {
  try {
    return schema.safeParse(json === '' ? undefined : JSON.parse(json)).data;
  } catch {
    return undefined;
  }
}

/** Parses protobuf JSON, in which null means that a field is absent. */
export function parseMessage<Schema extends z.ZodType>(schema: Schema, json: Buffer): z.output<Schema> {
  let value: unknown;
  try {
    value = json.length === 0 ? {} : JSON.parse(json.toString(), (_, field) => field ?? undefined);
  } catch (error) {
    throw badRequest(`The message is not JSON: ${errorMessage(error)}`);
  }
  const parsed = schema.safeParse(value);
  if (parsed.success) return parsed.data;
  const [issue] = parsed.error.issues;
  throw badRequest(`The message is not valid at "${issue?.path.join('.')}": ${issue?.message}.`);
}
