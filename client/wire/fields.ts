import { z } from 'zod';
import { atMost } from '../../core/index.js';

/** For every list and map of a request that has no limit of its own. */
export const MAX_ENTRIES = 32_768;
const MAX_FIELDS = 100;
/** What fits in a request's headers. It also holds where a member passes a query on. */
const MAX_QUERY_CHARACTERS = 16_384;

/** No path, command or variable can hold a NUL. */
export const text = z.string().regex(/^[^\0]*$/, 'It holds a NUL');
export const textMap = z.record(z.string(), z.string()).check(atMost(MAX_ENTRIES));
export const queryText = z.string().max(MAX_QUERY_CHARACTERS, { abort: true });
export const time = z.string().meta({ format: 'date-time' });
export const flag = z.stringbool().meta({ type: 'boolean' });

export const PAGING = {
  limit: z.coerce.number().int().min(1).max(1000).default(100),
  nextToken: queryText.optional(),
};

function asksForNothing(value: unknown): boolean {
  return !value || (typeof value === 'object' && Object.keys(value).length === 0);
}

const UNSUPPORTED = { params: { isUnsupported: true } };

/** A field of which even an empty object asks for something. */
export const unsupportedField = z
  .unknown()
  .refine((value) => value === undefined || value === null, UNSUPPORTED)
  .optional()
  .describe('Not supported.');

const otherField = z.unknown().refine(asksForNothing, UNSUPPORTED).describe('Refused unless it is empty.');

/** An object that refuses other fields by name. Empty ones pass, since SDKs send those unasked. */
export function fields<Shape extends z.ZodRawShape>(shape: Shape): z.ZodObject<Shape, z.core.$catchall<z.ZodUnknown>> {
  return z.object(shape).catchall(otherField).check(atMost(MAX_FIELDS));
}

/** Some SDKs send null for what the caller left out. */
export function maybe<Schema extends z.ZodType>(
  schema: Schema,
): z.ZodOptional<z.ZodType<z.output<Schema> | undefined>> {
  return schema
    .nullable()
    .transform((value) => value ?? undefined)
    .optional();
}
