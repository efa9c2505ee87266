// Requests that are small beside what they could cost: a valid one, with one place filled by something long or deep.
import fc from 'fast-check';

export interface Schema {
  $ref?: string;
  type?: string | string[];
  enum?: unknown[];
  anyOf?: Schema[];
  items?: Schema;
  properties?: Record<string, Schema>;
  required?: string[];
}

/** Stands in an example where the costly value goes. */
const HOLE = '<hole>';
/** As a key, it stands for further fields of its object. */
const MORE = '<more>';

/** At and beside the limits, and as many as fit. */
const COUNTS = [1000, 32_768, 65_536, 199_999, 249_000, 999_000, Infinity];
const ENTRIES = ['0', '""', '"a"', '"\\u0000"', '{}', '[]', 'null', '{"type":"RUN"}'];
export const TEXT_UNITS = ['a', 'a/', 'a/../', '*a', '=', ' ', '%', '&a=', 'running,', '1.'];

export interface Filling {
  shape: 'list' | 'map' | 'objects' | 'nest' | 'text';
  entry: string;
  unit: string;
  count: number;
}

export const fillings = fc.record<Filling>({
  shape: fc.constantFrom('list', 'map', 'objects', 'nest', 'text'),
  entry: fc.constantFrom(...ENTRIES),
  unit: fc.constantFrom(...TEXT_UNITS),
  count: fc.constantFrom(...COUNTS),
});

function jsonOf({ shape, entry, unit, count }: Filling, roomBytes: number): string {
  const fitting = (eachBytes: number) => Math.min(count, Math.floor(roomBytes / eachBytes));
  const pairs = (eachBytes: number) =>
    Array.from({ length: fitting(eachBytes) }, (_, at) => `"k${at.toString(36)}":${entry}`);
  switch (shape) {
    case 'list':
      return `[${`${entry},`.repeat(fitting(entry.length + 1) - 1)}${entry}]`;
    case 'map':
      return `{${pairs(entry.length + 10)}}`;
    case 'objects':
      return `[{${pairs(entry.length + 12).join('},{')}}]`;
    case 'nest':
      return '['.repeat(fitting(2)) + ']'.repeat(fitting(2));
    case 'text':
      return `"${unit.repeat(fitting(unit.length))}"`;
  }
}

/** The JSON of an example from `holesIn`, within `maxBytes`. */
export function filled(example: unknown, filling: Filling, maxBytes: number): Buffer {
  const json = JSON.stringify(example);
  const roomBytes = maxBytes - json.length - 64;
  const [before, after] = json.split(json.includes(MORE) ? `"${MORE}":0` : `"${HOLE}"`);
  const middle = json.includes(MORE)
    ? jsonOf({ ...filling, shape: 'map' }, roomBytes).slice(1, -1)
    : jsonOf(filling, roomBytes);
  return Buffer.from(before + middle + after);
}

/** One copy of `value` for each place in it, with a hole there. */
export function holesIn(value: unknown): unknown[] {
  if (Array.isArray(value)) return [HOLE, ...holesIn(value[0]).map((entry) => [entry])];
  if (typeof value !== 'object' || value === null) return [HOLE];
  const inside = Object.entries(value).flatMap(([name, field]) =>
    holesIn(field).map((holed) => ({ ...value, [name]: holed })),
  );
  return [HOLE, { ...value, [MORE]: 0 }, ...inside];
}

/** A value with every field of its schema. `known` holds values by the name of their field. */
export function exampleOf(schema: Schema, known: Record<string, unknown>, named: Record<string, Schema> = {}): unknown {
  if (schema.$ref) return exampleOf(named[schema.$ref.split('/').pop() ?? ''] ?? {}, known, named);
  if (schema.anyOf) return exampleOf(schema.anyOf[0] ?? {}, known, named);
  if (schema.enum) return schema.enum[0];
  switch ([schema.type].flat()[0]) {
    case 'string':
      return 'absent';
    case 'number':
    case 'integer':
      return 1;
    case 'boolean':
      return true;
    case 'array':
      return [exampleOf(schema.items ?? {}, known, named)];
    case 'object':
      return Object.fromEntries(
        Object.entries(schema.properties ?? {}).map(([name, field]) => [
          name,
          known[name] ?? exampleOf(field, known, named),
        ]),
      );
    default:
      return null;
  }
}
