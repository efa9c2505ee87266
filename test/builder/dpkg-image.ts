import { execFileSync } from 'node:child_process';
import { chmodSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { findProgram } from '../../core/index.js';
import { dir, file, symlink, tar, writeLayout } from '../support/images.js';
import { scratchDir } from '../support/scratch.js';
import { writeFiles } from './build-recipe.js';

const APPLETS = 'sh cat chmod chown cp diff echo env head id ln ls mkdir mkfifo mv pwd rm sed sleep test touch tr';

/** A layout with busybox, and this machine's dpkg and tar with their libraries. */
export function writeDpkgImage(folder: string) {
  const programs = ['busybox', 'dpkg', 'dpkg-deb', 'dpkg-split', 'tar'].map((name) => findProgram(name)!);
  const linked = execFileSync('sh', ['-c', 'ldd "$@" || true', 'sh', ...programs], { encoding: 'utf8', stdio: 'pipe' });
  const libraries = new Set(linked.match(/\/\S+(?= \()/g));
  const plain = tar([
    ...['dev', 'proc', 'sys', 'run', 'root', 'var/log', 'var/lib/dpkg/updates', 'var/lib/dpkg/info'].map((path) =>
      dir(path),
    ),
    dir('tmp', { mode: 0o1777 }),
    ...programs.map((path) => file(`usr/bin/${path.split('/').at(-1)}`, readFileSync(path), { mode: 0o755 })),
    ...[...libraries].map((path) => file(path, readFileSync(path), { mode: 0o755 })),
    symlink('bin', 'usr/bin'),
    // dpkg only checks that the last two exist.
    ...[...APPLETS.split(' '), 'ldconfig', 'start-stop-daemon'].map((name) => symlink(`usr/bin/${name}`, 'busybox')),
    ...['etc/hosts', 'etc/hostname', 'etc/resolv.conf', 'var/lib/dpkg/status'].map((path) => file(path)),
    file('etc/passwd', 'root:x:0:0::/root:/bin/sh\napp:x:1000:1000::/home/app:/bin/sh\n'),
    file('etc/group', 'root:x:0:\napp:x:1000:\nstaff:x:50:\n'),
  ]);
  return writeLayout(folder, [{ stored: plain, plain }], { Env: ['PATH=/usr/bin'] });
}

/** A package with a program, a configuration file, a file of this version alone, and a script that runs on install. */
export function debianPackage(name: string, version: string, depends?: string) {
  const fields = [
    `Package: ${name}`,
    `Version: ${version}`,
    'Architecture: all',
    'Maintainer: none',
    'Description: a test',
  ];
  const root = writeFiles(join(scratchDir(), 'root'), {
    'DEBIAN/control': `${[...fields, ...(depends ? [`Depends: ${depends}`] : [])].join('\n')}\n`,
    'DEBIAN/conffiles': `/etc/${name}.conf\n`,
    'DEBIAN/postinst': `#!/bin/sh\necho "$1 $2" >> /var/lib/${name}; chown app:staff /var/lib/${name}\n`,
    [`etc/${name}.conf`]: version,
    [`usr/bin/${name}`]: `#!/bin/sh\necho ${name} ${version}\n`,
    [`usr/share/${name}/${version}`]: version,
  });
  for (const path of ['DEBIAN/postinst', `usr/bin/${name}`]) chmodSync(join(root, path), 0o755);
  execFileSync('dpkg-deb', ['--root-owner-group', '-Zgzip', '-b', root, `${root}.deb`]);
  return readFileSync(`${root}.deb`);
}
