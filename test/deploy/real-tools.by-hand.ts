// Debian packages none of these programs, and conda-forge has them all. With them on PATH: BY_HAND=1 npx vitest run
import { execFileSync, spawn, spawnSync } from 'node:child_process';
import { generateKeyPairSync, randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { cpSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, it } from 'vitest';
import { Cleanup, packagePath } from '../../core/index.js';
import { enterOwnHost } from '../runtime/own-host.js';
import { hasPrograms, hasRoot } from '../support/requirements.js';
import { scratchDir } from '../support/scratch.js';

describe.runIf(hasPrograms('docker-compose'))('Docker Compose', () => {
  it('accepts the stack once its secrets are made, and publishes only the gateway, on loopback', () => {
    const cwd = scratchDir();
    cpSync(packagePath('deploy/compose'), cwd, { recursive: true, filter: (path) => !path.endsWith('.env') });
    const options = { cwd, encoding: 'utf8', env: { PATH: process.env.PATH } } as const;
    const config = () => spawnSync('docker-compose', ['config', '--format', 'json'], options);
    expect(config().stderr).toContain('run make-secrets.sh');
    execFileSync('sh', ['make-secrets.sh'], options);
    const { stdout, stderr } = config();
    expect(stderr).toBe('');
    const published = Object.values<{ ports?: object[] }>(JSON.parse(stdout).services).flatMap(
      ({ ports = [] }) => ports,
    );
    expect(published).toMatchObject([{ host_ip: '127.0.0.1', target: 8080 }]);
  });
});

describe.runIf(hasPrograms('etcd', 'kube-apiserver', 'kubectl') && hasRoot())('Kubernetes', () => {
  it('accepts every manifest strictly, and finds only the nodes privileged', { timeout: 300_000 }, async () => {
    enterOwnHost();
    const cwd = scratchDir();
    const token = randomUUID();
    const { privateKey } = generateKeyPairSync('rsa', { modulusLength: 2048 });
    writeFileSync(join(cwd, 'key.pem'), privateKey.export({ type: 'pkcs8', format: 'pem' }));
    writeFileSync(join(cwd, 'tokens.csv'), `${token},admin,1,system:masters\n`);
    await using cleanup = new Cleanup();
    const start = (program: string, ...args: string[]) => {
      const child = spawn(program, args, { cwd, stdio: 'ignore' });
      const closed = once(child, 'close');
      cleanup.defer(async () => void (child.kill('SIGKILL') && (await closed)));
    };
    start('etcd', '--data-dir=etcd');
    start(
      'kube-apiserver',
      ...['--etcd-servers=http://127.0.0.1:2379', '--bind-address=127.0.0.1', '--cert-dir=.', '--allow-privileged'],
      ...[
        '--advertise-address=192.0.2.1',
        '--endpoint-reconciler-type=none',
        '--service-cluster-ip-range=10.96.0.0/24',
      ],
      ...['--service-account-key-file=key.pem', '--service-account-signing-key-file=key.pem'],
      ...['--service-account-issuer=https://localhost', '--token-auth-file=tokens.csv'],
    );
    const access = ['--server=https://127.0.0.1:6443', '--insecure-skip-tls-verify', `--token=${token}`];
    const options = { encoding: 'utf8', env: { PATH: process.env.PATH, HOME: cwd } } as const;
    const kubectl = (...args: string[]) => spawnSync('kubectl', [...access, ...args], options);
    await expect.poll(() => kubectl('get', 'namespace/default').status, { timeout: 200_000, interval: 2000 }).toBe(0);

    const applied = kubectl('apply', '--validate=strict', '-k', packagePath('deploy/kubernetes'));
    expect([applied.status, applied.stderr]).toEqual([0, '']);
    expect(applied.stdout.match(/ created$/gm)).toHaveLength(12);

    kubectl('label', 'namespace/snapyard', 'pod-security.kubernetes.io/warn=restricted');
    const warnings = () =>
      kubectl('-n', 'snapyard', 'set', 'image', 'daemonset,deployment,statefulset,cronjob', '--all', '*=other').stderr;
    expect(warnings().match(/would violate.*/g)).toEqual([expect.stringContaining('container "node"')]);
  });
});
