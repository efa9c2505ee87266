import { execFileSync, spawnSync } from 'node:child_process';
import { appendFileSync, existsSync, readdirSync, readFileSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, it } from 'vitest';
import { packagePath } from '../../core/index.js';
import { hasPrograms } from '../support/requirements.js';
import { scratchDir } from '../support/scratch.js';

const UNIT = packagePath('deploy/systemd/snapyard.service');

/** A checkout with no dependencies, so that it builds in a moment and with no registry. */
function tinyCheckout(version: string, prepare = 'mkdir dist && cp main.js dist/snapyard.js') {
  const folder = scratchDir();
  const identity = { name: 'snapyard', version };
  writeFileSync(join(folder, 'package.json'), JSON.stringify({ ...identity, files: ['dist'], scripts: { prepare } }));
  const lock = { ...identity, lockfileVersion: 3, packages: { '': identity } };
  writeFileSync(join(folder, 'package-lock.json'), JSON.stringify(lock));
  writeFileSync(join(folder, 'main.js'), `console.log('${version}');`);
  return folder;
}

function scratchRoot() {
  const root = join(scratchDir(), 'a root');
  const env = { ...process.env, npm_config_offline: 'true' };
  const install = (...args: string[]) =>
    spawnSync('bash', [packagePath('deploy/install.sh'), '--root', root, ...args], { encoding: 'utf8', env });
  const ok = (...args: string[]) => {
    const { status, stderr } = install(...args);
    expect(status, stderr).toBe(0);
  };
  const version = () => `${execFileSync(process.execPath, [`${root}/opt/snapyard/current/dist/snapyard.js`])}`.trim();
  const files = () => `${execFileSync('find', [root, '!', '-type', 'd', '-printf', '%P %i %m %T@ %l\n'])}`;
  return { root, install, ok, version, files };
}

describe.runIf(process.platform === 'linux' && hasPrograms('git', 'flock'))('install.sh', () => {
  it('changes nothing when run again, and keeps settings and data through an upgrade and a removal', () => {
    const { root, install, ok, version, files } = scratchRoot();
    const checkout = tinyCheckout('1.0.0');
    ok('--from', checkout);
    expect(readdirSync(checkout).sort()).toEqual(['main.js', 'package-lock.json', 'package.json']);
    const config = `${root}/etc/snapyard/config.toml`;
    expect([config, `${root}/var/lib/snapyard`].map((path) => statSync(path).mode & 0o777)).toEqual([0o600, 0o700]);
    appendFileSync(config, 'warm_pool = 1\n');
    writeFileSync(`${root}/var/lib/snapyard/data`, 'kept');
    const before = files();
    ok('--from', checkout);
    expect(files()).toBe(before);

    expect(install('--from', tinyCheckout('1.5.0', 'false')).status).toBe(6);
    expect(files()).toBe(before);

    const packed = tinyCheckout('2.0.0');
    execFileSync(
      'sh',
      [
        '-c',
        'mkdir -p package/dist && cp main.js package/dist/snapyard.js && cp package.json package && tar -czf next.tgz package',
      ],
      { cwd: packed },
    );
    ok('--from', join(packed, 'next.tgz'));
    expect(version()).toBe('2.0.0');

    ok('--uninstall');
    expect(['opt/snapyard', 'usr/local/bin/snapyard'].filter((path) => existsSync(join(root, path)))).toEqual([]);
    expect(readFileSync(config, 'utf8')).toContain('warm_pool = 1');
    expect(readFileSync(`${root}/var/lib/snapyard/data`, 'utf8')).toBe('kept');
  });

  it('installs the tag that a git URL names', () => {
    const { ok, version } = scratchRoot();
    const cwd = tinyCheckout('3.0.0');
    const commit = 'git add . && git -c user.name=test -c user.email=test@example.com commit -qm next';
    execFileSync('sh', ['-c', `git init -q && ${commit} && git tag v3 && echo broken >main.js && ${commit}`], { cwd });
    ok('--from', `git+file://${cwd}#v3`);
    expect(version()).toBe('3.0.0');
  });

  it('refuses bad options and sources before it writes anything', () => {
    const { root, install } = scratchRoot();
    expect(install('--force').status).toBe(2);
    expect(install('--from').status).toBe(2);
    expect(install('--from', scratchDir()).status).toBe(2);
    expect(install('--from', join(scratchDir(), 'missing.tgz')).status).toBe(3);
    expect(existsSync(root)).toBe(false);
  });
});

describe.runIf(hasPrograms('systemd-analyze', 'shellcheck'))('the service’s files', () => {
  it('pass systemd’s checks, with an exposure of at most 4.5', () => {
    const folder = scratchDir();
    // verify wants the program to exist.
    const unit = join(folder, 'snapyard.service');
    writeFileSync(unit, readFileSync(UNIT, 'utf8').replace('/usr/local/bin/snapyard', process.execPath));
    const verified = spawnSync('systemd-analyze', ['verify', '--recursive-errors=no', unit], { encoding: 'utf8' });
    expect([verified.status, verified.stderr]).toEqual([0, '']);
    expect(spawnSync('systemd-analyze', ['security', '--offline=true', '--threshold=45', UNIT]).status).toBe(0);
  });

  it('pass shellcheck', () => {
    const scripts = readdirSync(packagePath('deploy'), { recursive: true, withFileTypes: true })
      .filter((entry) => entry.isFile())
      .map((entry) => join(entry.parentPath, entry.name))
      .filter((path) => readFileSync(path, 'utf8').startsWith('#!'));
    expect(scripts).toHaveLength(4);
    expect(spawnSync('shellcheck', scripts, { encoding: 'utf8' })).toMatchObject({ status: 0, stdout: '' });
  });
});
