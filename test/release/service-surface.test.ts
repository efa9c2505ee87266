import { describe, expect, it, onTestFinished, vi } from 'vitest';
import { callApi, KEY, PATIENCE, SECRET, Service } from '../cluster/test-cluster.js';
import { enterOwnHost } from '../runtime/own-host.js';
import { commandLine } from '../support/cli.js';
import { hasPrograms, hasRoot } from '../support/requirements.js';
import { scratchDir } from '../support/scratch.js';
import { SANDBOX_ID, unpackRepository } from './stored-content.js';
import { expectKept, fieldsOf, type Surface } from './surface.js';

interface Schema {
  $ref?: string;
  properties?: Record<string, Schema>;
  items?: Schema;
  anyOf?: Schema[];
  oneOf?: Schema[];
  allOf?: Schema[];
}
type Body = { content?: Record<string, { schema?: Schema }> };
type Operation = {
  parameters?: Array<{ name: string; in: string }>;
  requestBody?: Body;
  responses: Record<string, Body>;
};

/** A named schema has a line of its own. */
function namesIn(schema: Schema | undefined, path: string): string[] {
  if (!schema) return [];
  const { $ref, properties = {}, items, anyOf = [], oneOf = [], allOf = [] } = schema;
  const inner = [
    ...($ref ? [`${path}=${$ref.split('/').pop()}`] : []),
    ...Object.entries(properties).flatMap(([name, property]) => namesIn(property, `${path}.${name}`)),
    ...namesIn(items, `${path}[]`),
    ...[...anyOf, ...oneOf, ...allOf].flatMap((choice) => namesIn(choice, path)),
  ];
  return inner.length > 0 ? inner : [path];
}

async function routesOf({ url }: Service): Promise<Surface> {
  const { paths, components } = (await callApi(url, KEY, 'GET', '/openapi.json')).body;
  const inBody = (label: string, body?: Body) =>
    Object.values(body?.content ?? {}).flatMap(({ schema }) => namesIn(schema, label));
  const routes = Object.entries<Record<string, Operation>>(paths).flatMap(([path, methods]) =>
    Object.entries(methods).map(([method, { parameters = [], requestBody, responses }]): Surface[number] => [
      `${method.toUpperCase()} ${path}`,
      [
        ...parameters.map((parameter) => `${parameter.in}.${parameter.name}`),
        ...inBody('body', requestBody),
        ...Object.entries(responses).flatMap(([status, body]) => [status, ...inBody(status, body)]),
      ],
    ]),
  );
  const schemas = Object.entries<Schema>(components.schemas);
  return [...routes, ...schemas.map(([name, schema]): Surface[number] => [name, namesIn(schema, '').filter(Boolean)])];
}

async function metricsOf({ url }: Service) {
  const text = await (await fetch(`${url}/metrics`, { headers: { 'x-api-key': KEY } })).text();
  return [...text.matchAll(/^# TYPE (snapyard\w+) (\w+)$/gm)].map(([, name, type]) => `${name}=${type}`);
}

describe.runIf(hasRoot() && hasPrograms('qemu-system-x86_64'))('a node and a gateway', () => {
  it('keep every route, field and metric', { timeout: 300_000 }, async () => {
    enterOwnHost();
    const home = scratchDir();
    unpackRepository('0.1.0', home);
    const variables = { SNAPYARD_CLUSTER_SECRET: SECRET, SNAPYARD_API_KEY: KEY, SNAPYARD_WARM_POOL: '0' };
    const joining = ['--schedulers', 'http://127.0.0.1:9090'];
    const scheduler = new Service(commandLine(scratchDir(), variables), 9090, ['scheduler']);
    const gateway = new Service(commandLine(scratchDir(), variables), 8080, ['gateway', ...joining]);
    const node = new Service(commandLine(home, variables), 8001, ['serve', ...joining]);
    onTestFinished(async () => {
      for (const service of [node, gateway, scheduler]) await service.stop('SIGTERM');
    });
    await Promise.all([scheduler.start(), gateway.start(), node.start()]);
    const nodes = () => callApi(gateway.url, KEY, 'GET', '/nodes');
    await vi.waitFor(async () => expect((await nodes()).body).toMatchObject([{ state: 'ready' }]), PATIENCE);

    const [ofNode, ofGateway] = [await routesOf(node), await routesOf(gateway)];
    const nodeSubjects = new Set(ofNode.map(([subject]) => subject));
    expectKept('routes', ofNode);
    expectKept(
      'routes',
      ofGateway.filter(([subject]) => nodeSubjects.has(subject)),
    );
    expectKept(
      'gateway-routes',
      ofGateway.filter(([subject]) => !nodeSubjects.has(subject)),
    );
    expectKept('metrics', [
      ['node', await metricsOf(node)],
      ['gateway', await metricsOf(gateway)],
    ]);

    const printed: Surface = [];
    for (const line of [`sandbox inspect ${SANDBOX_ID}`, 'sandbox ls', 'nodes ls', `sandbox rm ${SANDBOX_ID}`])
      printed.push([line, fieldsOf(await node.cli.json(...line.split(' '), '--server', gateway.url))]);
    expectKept('client-json', printed);
  });
});
