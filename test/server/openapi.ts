// Reads the operations out of an OpenAPI document, and makes requests from their schemas.
import fc from 'fast-check';
import type { TestDaemon } from './daemon.js';

interface Schema {
  $ref?: string;
  type?: string | string[];
  enum?: unknown[];
  anyOf?: Schema[];
  items?: Schema;
  properties?: Record<string, Schema>;
  required?: string[];
  additionalProperties?: Schema | boolean;
}

export interface Operation {
  method: string;
  path: string;
  'x-role'?: string;
  parameters?: Array<{ name: string; in: string; required?: boolean; schema: Schema }>;
  requestBody?: { content: Record<string, { schema: Schema }> };
}

export async function readDocument(server: {
  call(method: string, path: string): Promise<Pick<Awaited<ReturnType<TestDaemon['call']>>, 'body'>>;
}) {
  const { paths, components } = (await server.call('GET', '/openapi.json')).body;
  const operations = Object.entries<Record<string, object>>(paths).flatMap(([path, methods]) =>
    Object.entries(methods).map(([method, rest]): Operation => ({ ...rest, method: method.toUpperCase(), path })),
  );
  return { operations, schemas: components.schemas as Record<string, Schema> };
}

const ODD_TEXT = [
  '',
  '\0',
  '../..',
  '%',
  '%2F',
  '__proto__',
  'a:b:c',
  '*',
  'é\n',
  '\ud800',
  'x'.repeat(300),
  '1e999',
  '-1',
];
const ODD_NUMBERS = [0, 1, 2, -1, 0.5, 17, 256, 2 ** 31, 2 ** 53, 1e308];

/** Mostly valid requests, with an odd value here and there. `known` holds real values, by the name of their field. */
export function requestsFor(operation: Operation, schemas: Record<string, Schema>, known: Record<string, string[]>) {
  const mostly = <T>(usual: fc.Arbitrary<T>, odd: fc.Arbitrary<T>, weight: number) =>
    fc.oneof({ arbitrary: usual, weight }, { arbitrary: odd, weight: 1 });
  const anyText = fc.oneof(
    fc.constantFrom(...ODD_TEXT),
    fc.stringMatching(/^[a-z]{1,5}$/),
    fc.string({ unit: 'binary' }),
  );

  function valid(schema: Schema, name: string): fc.Arbitrary<unknown> {
    if (schema.$ref) return valid(schemas[schema.$ref.split('/').pop() ?? ''] ?? {}, name);
    if (schema.enum) return fc.constantFrom(...schema.enum);
    if (schema.anyOf) return fc.oneof(...schema.anyOf.map((choice) => valid(choice, name)));
    switch ([schema.type].flat()[0]) {
      case 'string':
        return known[name] ? mostly(fc.constantFrom(...known[name]), anyText, 4) : anyText;
      case 'number':
      case 'integer':
        return fc.constantFrom(...ODD_NUMBERS);
      case 'boolean':
        return fc.boolean();
      case 'array':
        return fc.array(value(schema.items ?? {}, name), { maxLength: 3 });
      case 'object': {
        const { properties, required: requiredKeys = [], additionalProperties: rest } = schema;
        if (!properties) return fc.dictionary(anyText, value(typeof rest === 'object' ? rest : {}, ''), { maxKeys: 2 });
        // A create needs this or an image.
        return someOf(Object.entries(properties), [...requiredKeys, 'templateID']);
      }
      default:
        return fc.constant(null);
    }
  }
  const value = (schema: Schema, name: string) =>
    mostly<unknown>(valid(schema, name), fc.jsonValue({ maxDepth: 2 }), 20);
  const someOf = (fields: Array<[string, Schema]>, required: string[]) => {
    const maybe = (name: string, schema: Schema) =>
      required.includes(name) ? value(schema, name) : mostly<unknown>(fc.constant(undefined), value(schema, name), 2);
    return fc.record(Object.fromEntries(fields.map(([name, schema]) => [name, maybe(name, schema)])));
  };

  const parametersIn = (place: string) => {
    const chosen = operation.parameters?.filter((parameter) => parameter.in === place) ?? [];
    const required = chosen.filter((parameter) => parameter.required).map(({ name }) => name);
    return someOf(
      chosen.map(({ name, schema }) => [name, schema]),
      required,
    );
  };
  const encode = (item: unknown) =>
    encodeURIComponent(Buffer.from(typeof item === 'string' ? item : JSON.stringify(item)).toString());
  const pairsOf = (values: object) =>
    Object.entries(values).flatMap(([name, item]) => (item === undefined ? [] : [[name, encode(item)]]));
  const body = operation.requestBody?.content['application/json']?.schema;
  return fc
    .tuple(
      parametersIn('path'),
      parametersIn('query'),
      parametersIn('header'),
      body ? mostly<unknown>(value(body, ''), fc.uint8Array().map(Buffer.from), 20) : fc.constant(undefined),
    )
    .map(([inPath, query, headers, body]) => ({
      path: `${operation.path.replace(/\{(\w+)\}/g, (_, name) => encode(inPath[name]))}?${pairsOf(query)
        .map((pair) => pair.join('='))
        .join('&')}`,
      headers: Object.fromEntries(pairsOf(headers)),
      body,
    }));
}
