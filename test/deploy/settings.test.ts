// The files under deploy/ may use only commands, flags, variables and values that the program takes.
import { execFileSync } from 'node:child_process';
import { copyFileSync, readdirSync, readFileSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, it } from 'vitest';
import { parseAllDocuments, parse as parseYaml } from 'yaml';
import { COMMANDS } from '../../cli/command-table.js';
import { buildProgram } from '../../cli/program.js';
import { loadSettings, packagePath, SETTING_DEFINITIONS, settingSpellings } from '../../core/index.js';
import { scratchDir } from '../support/scratch.js';

const read = (path: string) => readFileSync(packagePath(path), 'utf8');
const FILES = readdirSync(packagePath('deploy'), { recursive: true })
  .map((path) => `deploy/${path}`)
  .filter((path) => statSync(packagePath(path)).isFile() && !path.endsWith('/.env'));
const SECRET = 'a-secret-of-some-length';

const manifests = FILES.filter((path) => path.startsWith('deploy/kubernetes/')).flatMap((path) =>
  parseAllDocuments(read(path)).map((document) => document.toJS()),
);
const containers = manifests.flatMap(({ spec }) => (spec?.jobTemplate?.spec ?? spec)?.template?.spec.containers ?? []);
const composeText = read('deploy/compose/compose.yaml');
const { minio: _minio, ...services } = parseYaml(
  composeText.replace(/\$\{\w+:([-?])([^}]*)\}/g, (_all, kind, fallback) => (kind === '-' ? fallback : SECRET)),
  { merge: true },
).services;

/** Throws unless the program would start with these. */
async function checkStart([name = '', ...args]: string[], variables: Record<string, string> = {}) {
  const program = await buildProgram([name]);
  const command = program.commands.find((each) => each.name() === name);
  if (!command || !Object.hasOwn(COMMANDS, name)) throw new Error(`There is no command ${name}.`);
  command.action(() => {});
  await program.parseAsync([name, ...args], { from: 'user' });
  return loadSettings(program.opts(), { ...variables, SNAPYARD_HOME: scratchDir() });
}

describe('the deployment files', () => {
  it('name only variables that exist, as does their page', () => {
    const known = ['SNAPYARD_HOME', ...Object.keys(SETTING_DEFINITIONS).map((key) => settingSpellings(key).variable)];
    const used = [...FILES, 'docs/deployment.md'].flatMap((path) => read(path).match(/\bSNAPYARD_\w+/g) ?? []);
    expect(new Set(used).size).toBeGreaterThan(10);
    expect(used.filter((name) => !known.includes(name))).toEqual([]);
  });

  it('are checked by something that refuses a wrong command, flag or value', async () => {
    await expect(checkStart(['serv'])).rejects.toThrow('no command');
    await expect(checkStart(['serve', '--port', '1'])).rejects.toThrow('unknown option');
    await expect(checkStart(['serve'], { SNAPYARD_MAX_MEMORY: 'much' })).rejects.toThrow('not a size');
  });

  it('start the service and the image, with every commented setting turned on', async () => {
    await checkStart(/^ExecStart=\S+ (.*)/m.exec(read('deploy/systemd/snapyard.service'))![1]!.split(' '));
    await checkStart(JSON.parse(/^CMD (.*)/m.exec(read('deploy/Dockerfile'))![1]!));
    const home = scratchDir();
    writeFileSync(join(home, 'config.toml'), read('deploy/systemd/config.toml').replace(/^# (?=\w+ = )/gm, ''));
    expect(loadSettings({}, { SNAPYARD_HOME: home })).toMatchObject({ s3Region: 'us-east-1', listen: { port: 8000 } });
  });

  it('start each service of the Compose stack', async () => {
    expect(Object.keys(services)).toEqual(['scheduler', 'gateway', 'node-1', 'node-2']);
    for (const name of Object.keys(services)) {
      const settings = await checkStart(services[name].command, services[name].environment);
      expect(settings).toMatchObject({ clusterSecret: SECRET, listen: { host: '0.0.0.0' } });
    }
  });

  it('start each Kubernetes container on the port that it is probed at', async () => {
    const { configMapGenerator } = manifests.find(({ kind }) => kind === 'Kustomization');
    expect(containers.map(({ name }) => name).sort()).toEqual(['gateway', 'node', 'prune', 'scheduler']);
    for (const { args, env = [], envFrom = [], ports } of containers) {
      const variables: Record<string, string> = {};
      for (const { name, literals } of configMapGenerator) {
        if (!JSON.stringify(envFrom).includes(`"configMapRef":{"name":"${name}"}`)) continue;
        for (const literal of literals) Object.assign(variables, Object.fromEntries([literal.split('=')]));
      }
      for (const { name, value = SECRET } of env) variables[name] = value.replace('$(POD_IP)', '10.0.0.5');
      expect((await checkStart(args, variables)).listen?.port).toBe(ports?.[0].containerPort);
    }
  });

  it('hold no secret: a script makes each that Compose needs, once', () => {
    const folder = scratchDir();
    const [script, file] = [join(folder, 'make-secrets.sh'), join(folder, '.env')];
    copyFileSync(packagePath('deploy/compose/make-secrets.sh'), script);
    execFileSync('sh', [script]);
    const made = readFileSync(file, 'utf8');
    const needed = [...composeText.matchAll(/\$\{(\w+):\?/g)].map(([, name]) => name);
    expect(made.match(/^\w+(?==(e2b_)?[0-9a-f]{40}$)/gm)?.sort()).toEqual(needed.sort());
    expect(statSync(file).mode & 0o777).toBe(0o600);
    execFileSync('sh', [script]);
    expect(readFileSync(file, 'utf8')).toBe(made);
    expect(manifests.filter(({ kind }) => kind === 'Secret')).toEqual([]);
  });
});
