// What keeps the cost of parsing outside input in proportion to its size. Only zod's types are loaded here.
import type { $ZodArray, $ZodCheck, $ZodRecord, $ZodType, ParseContextInternal, ParsePayload } from 'zod/v4/core';

/** The engine takes about a fifth of a second and 30 MiB for so many, whatever their shape. */
export const MAX_JSON_VALUES = 250_000;
/** JSON.stringify runs out of stack at a few thousand. */
const MAX_JSON_DEPTH = 256;
const MAX_QUOTED_CHARACTERS = 200;
const MAX_MESSAGE_CHARACTERS = 4000;
const [QUOTE, BACKSLASH, COMMA, COLON, OPEN_LIST, OPEN_MAP, CLOSE_LIST, CLOSE_MAP] = Buffer.from('"\\,:[{]}');

type Parse = $ZodType['_zod']['parse'];

/** Outside text, cut to a length that an error may quote. */
export function shortened(text: string, maxCharacters: number = MAX_QUOTED_CHARACTERS): string {
  return text.length > maxCharacters ? `${text.slice(0, maxCharacters)}…` : text;
}

/** An error's message as a server sends it. One that quotes much input loses its middle, as the cause may come last. */
export function shortenedMessage(message: string): string {
  const half = MAX_MESSAGE_CHARACTERS / 2;
  return message.length > MAX_MESSAGE_CHARACTERS ? `${message.slice(0, half)}…${message.slice(-half)}` : message;
}

/** A schema's first complaint, as `path: message`. It is short whatever the input was. */
export function firstFault(issues: ReadonlyArray<{ path: PropertyKey[]; message: string }>, whole = 'body'): string {
  const { path = [], message = '' } = issues[0] ?? {};
  return `${shortened(path.join('.')) || whole}: ${shortened(message)}`;
}

/** Throws a SyntaxError at JSON that is too costly to parse: two bytes of it can take a hundred, and a key more. */
export function checkJsonSize(bytes: Buffer, maxValues: number = MAX_JSON_VALUES, maxKeys: number = maxValues): void {
  let [values, keys, depth, isInText] = [0, 0, 0, false];
  for (let at = 0; at < bytes.length; at++) {
    const byte = bytes[at];
    if (byte === QUOTE) isInText = !isInText;
    else if (isInText) at += byte === BACKSLASH ? 1 : 0;
    else if (byte === CLOSE_LIST || byte === CLOSE_MAP) depth--;
    else if (byte === COLON && ++keys > maxKeys) throw new SyntaxError(`It holds more than ${maxKeys} keys`);
    else if (byte === COMMA || byte === OPEN_LIST || byte === OPEN_MAP) {
      if (++values > maxValues) throw new SyntaxError(`It holds more than ${maxValues} values`);
      if (byte !== COMMA && ++depth > MAX_JSON_DEPTH) throw new SyntaxError(`It is over ${MAX_JSON_DEPTH} levels deep`);
    }
  }
}

/** JSON.parse, after `checkJsonSize`. */
export function parseJson(bytes: Buffer, maxValues?: number, maxKeys?: number): unknown {
  checkJsonSize(bytes, maxValues, maxKeys);
  return JSON.parse(bytes.toString());
}

/**
 * The limit of a list, a map or an object: `z.array(entry).check(atMost(100))`. A longer one is refused before any entry
 * is looked at. A list or map then stops at its first bad entry, where zod alone would collect an error for each.
 */
export function atMost(maxEntries: number): $ZodCheck<object> {
  // A check is attached anew to each copy that `.describe()` and the like make. OpenAPI documents read its `def`.
  const attach = (schema: $ZodType): void => {
    schema._zod.deferred ??= [];
    schema._zod.deferred.push(() => {
      schema._zod.parse = limitedParse(schema, maxEntries);
    });
  };
  const def = { check: 'max_length', ...(Number.isFinite(maxEntries) && { maximum: maxEntries }) };
  return { _zod: { def, check: () => {}, onattach: [attach] } };
}

function isList(schema: $ZodType): schema is $ZodArray {
  return schema._zod.def.type === 'array';
}

function isMap(schema: $ZodType): schema is $ZodRecord {
  return schema._zod.def.type === 'record';
}

function limitedParse(schema: $ZodType, maxEntries: number): Parse {
  const { parse } = schema._zod;
  return (payload, context) => {
    const input: unknown = payload.value;
    if (typeof input !== 'object' || !input || Array.isArray(input) !== isList(schema)) return parse(payload, context);
    if ((Array.isArray(input) ? input : Object.keys(input)).length > maxEntries) {
      payload.issues.push({ code: 'custom', input, message: `It has more than ${maxEntries} entries` });
    } else if (isList(schema) && Array.isArray(input)) {
      payload.value = parseList(schema._zod.def.element, input, payload, context);
    } else if (
      isMap(schema) &&
      !schema._zod.def.keyType._zod.values &&
      Object.getPrototypeOf(input) === Object.prototype
    ) {
      payload.value = parseMap(parse, input, payload, context);
    } else return parse(payload, context);
    return payload;
  };
}

function parseList(
  entry: $ZodType,
  input: unknown[],
  { issues }: ParsePayload,
  context: ParseContextInternal,
): unknown[] {
  const list: unknown[] = [];
  for (const value of input) {
    const parsed = settled(entry._zod.run({ value, issues: [] }, context));
    const [issue] = parsed.issues;
    if (issue) {
      issues.push({ ...issue, path: [list.length, ...(issue.path ?? [])], continue: false });
      break;
    }
    list.push(parsed.value);
  }
  return list;
}

function parseMap(parse: Parse, input: object, { issues }: ParsePayload, context: ParseContextInternal): object {
  const map = {};
  for (const [key, value] of Object.entries(input)) {
    const parsed = settled(parse({ value: { [key]: value }, issues: [] }, context));
    const [issue] = parsed.issues;
    if (issue) {
      issues.push({ ...issue, continue: false });
      break;
    }
    Object.assign(map, parsed.value);
  }
  return map;
}

function settled(parsed: ParsePayload | Promise<ParsePayload>): ParsePayload {
  if (parsed instanceof Promise)
    throw new Error('The entries of a limited list or map cannot be parsed asynchronously.');
  return parsed;
}
