import { execFileSync } from 'node:child_process';
import { readFileSync, truncateSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { Ajv } from 'ajv';
import { beforeAll, describe, expect, it, onTestFinished } from 'vitest';
import { parse } from 'yaml';
import { findProgram, loadSettings, MiB, packagePath } from '../../core/index.js';
import { openFirecrackerDriver } from '../../runtime/drivers/firecracker/firecracker-driver.js';
import { openNetwork } from '../../runtime/network/open-network.js';
import { hasPrograms, hasPublicData, hasRoot, publicDataPath } from '../support/requirements.js';
import { scratchDir } from '../support/scratch.js';
import { enterOwnHost } from './own-host.js';

const DEFINITION = 'firecracker/firecracker.yaml';

async function startFake(how: 'boot' | 'restore', changes = {}) {
  const [home, workDir] = [scratchDir(), scratchDir()];
  const [program, file] = [join(home, 'firecracker'), join(home, 'file')];
  const fake = JSON.stringify(packagePath('test/runtime/fake-firecracker.mjs'));
  writeFileSync(program, `#!${process.execPath}\nimport(${fake});`, { mode: 0o755 });
  writeFileSync(file, '');
  truncateSync(file, 128 * MiB);
  const settings = { ...loadSettings({}, { SNAPYARD_HOME: home }), jailer: false, ...changes };
  const driver = await openFirecrackerDriver(settings, program);
  const options = { workDir, network: await openNetwork(settings), cpus: 2, memoryBytes: 128 * MiB };
  const vm =
    how === 'boot'
      ? await driver.boot(options, { kernel: file, initrd: file, disk: file })
      : await (await driver.prespawn(options)).restore({ memory: file, state: file, disk: file });
  onTestFinished(async () => {
    await vm.kill();
    await options.network[Symbol.asyncDispose]();
  });
  const files = { stateFile: join(home, 'state-file'), memoryFile: join(home, 'memory-file') };
  const requests = () =>
    readFileSync(join(workDir, 'requests'), 'utf8')
      .trim()
      .split('\n')
      .map((line) => JSON.parse(line));
  return { vm, files, requests };
}

it.skipIf(findProgram('jailer'))('refuses Firecracker without its jailer, and says where that belongs', async () => {
  const home = scratchDir();
  const opening = openFirecrackerDriver(loadSettings({}, { SNAPYARD_HOME: home }), join(home, 'firecracker-v1.16.1'));
  const hint = expect.stringContaining(join(home, 'jailer-v1.16.1'));
  await expect(opening).rejects.toMatchObject({ code: 'no-jailer', hint });
});

it.runIf(hasRoot()).each([
  ['nodev', 'mounted nodev.'],
  ['noexec', 'mounted noexec.'],
  ['nodev,noexec', 'mounted nodev and noexec.'],
  ['nosuid', undefined],
])('knows whether a jail works in a state folder that is mounted %s', async (flags, cause) => {
  const [programs, home] = [scratchDir(), scratchDir()];
  for (const name of ['firecracker', 'jailer'])
    writeFileSync(join(programs, name), '#!/bin/sh\necho v1.16.1', { mode: 0o755 });
  execFileSync('mount', ['-t', 'tmpfs', '-o', flags, 'state', home], { timeout: 30_000 });
  onTestFinished(() => void execFileSync('umount', [home]));
  const settings = loadSettings({}, { SNAPYARD_HOME: home });
  const open = (jailer: boolean) => openFirecrackerDriver({ ...settings, jailer }, join(programs, 'firecracker'));
  if (cause) await expect(open(true)).rejects.toThrow(cause);
  expect((await open(cause === undefined)).identity.version).toBe('1.16.1');
});

describe.runIf(hasRoot() && hasPrograms('ip', 'nft'))('the Firecracker driver', () => {
  beforeAll(enterOwnHost);

  it('boots with the block engine that is chosen', async () => {
    for (const [firecrackerIo, engine] of [
      ['async', 'Async'],
      ['sync', 'Sync'],
    ] as const) {
      const { requests } = await startFake('boot', { firecrackerIo });
      expect(requests().find(({ path }) => path === '/drives/disk').body.io_engine).toBe(engine);
    }
  });

  it.runIf(hasPublicData(DEFINITION))('sends only requests that the API definition allows', async () => {
    const { paths, definitions } = parse(readFileSync(publicDataPath(DEFINITION), 'utf8'));
    // Firecracker refuses unknown fields, although its definition does not say so.
    for (const name of Object.keys(definitions)) definitions[name].additionalProperties = false;
    const ajv = new Ajv({ strict: false, validateFormats: false });
    const seen = new Set<string>();
    for (const how of ['boot', 'restore'] as const) {
      const { vm, files, requests } = await startFake(how);
      await vm.capture(files);
      for (const { method, path, body, isChunked } of requests()) {
        const route = Object.keys(paths).find((key) => new RegExp(`^${key.replace(/\{\w+\}/, '\\w+')}$`).test(path));
        const operation = paths[route ?? '']?.[method.toLowerCase()];
        expect(operation, `${method} ${path}`).toBeDefined();
        const schema = operation.parameters?.find((parameter: { in: string }) => parameter.in === 'body')?.schema;
        ajv.validate({ ...(schema ?? { type: 'null' }), definitions }, body);
        expect({ path, errors: ajv.errors, isChunked }).toEqual({ path, errors: null, isChunked: false });
        seen.add(path);
      }
    }
    expect([...seen]).toEqual(
      expect.arrayContaining(['/actions', '/balloon', '/vm', '/snapshot/create', '/snapshot/load']),
    );
  });

  it('keeps a diff that could not be stored for the next capture, zeros included', async () => {
    const { vm, files } = await startFake('restore');
    const page = (number: number, count = 1) => ({ offset: number * 4096, length: count * 4096 });
    expect(await vm.capture(files)).toMatchObject({ since: 'start', ranges: [page(1)] });
    await expect(vm.capture({ ...files, memoryFile: join(files.stateFile, 'memory') })).rejects.toThrow();
    expect(await vm.capture(files)).toMatchObject({ since: 'last-capture', ranges: [page(2, 2), page(100)] });
    const memory = readFileSync(files.memoryFile);
    expect([1, 2, 3].map((number) => memory[number * 4096])).toEqual([0, 2, 3]);
    expect(readFileSync(files.stateFile, 'utf8')).toBe('state 3');
  });
});
