import type { z } from 'zod';
import {
  badInput,
  checkJsonSize,
  errorMessage,
  firstFault,
  MAX_JSON_VALUES,
  type SnapyardError,
  tryParseJson,
} from '../../core/index.js';
import { MAX_ENTRIES } from './fields.js';

/** Keys cost most to parse, and a message has one map at most. */
const MAX_KEYS = MAX_ENTRIES + 1000;

export function badRequest(message: string): SnapyardError {
  return badInput('bad-request', message, 'Correct the request.');
}

/** Undefined unless `json` is JSON of that shape. */
export function jsonAs<T>(schema: z.ZodType<T>, json = ''): T | undefined {
  return schema.safeParse(tryParseJson(json)).data;
}

/** Parses protobuf JSON, in which null means that a field is absent. */
export function parseMessage<Schema extends z.ZodType>(schema: Schema, json: Buffer): z.output<Schema> {
  let value: unknown;
  try {
    checkJsonSize(json, MAX_JSON_VALUES, MAX_KEYS);
    value = json.length === 0 ? {} : JSON.parse(json.toString(), (_, field) => field ?? undefined);
  } catch (error) {
    throw badRequest(`The message cannot be read as JSON: ${errorMessage(error)}`);
  }
  const parsed = schema.safeParse(value);
  if (parsed.success) return parsed.data;
  throw badRequest(`The message is not valid at ${firstFault(parsed.error.issues, 'its top')}.`);
}
