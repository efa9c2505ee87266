import { execFileSync } from 'node:child_process';
import { mkdtempSync, readFileSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { gzipSync } from 'node:zlib';
import { afterAll, describe, expect, it } from 'vitest';
import { parseRefName } from '../../core/index.js';
import { decodeFrame, decodeUnnamedPackTable } from '../../formats/index.js';
import { PosixBackend, Repository, resolveSnapshot } from '../../repository/index.js';
import { commandLine } from '../support/cli.js';
import { canMountDisks, diskTree, folderTree, type Tree, withoutFields } from '../support/disk-tree.js';
import { dir, file, symlink, tar } from '../support/images.js';
import { testKernel } from '../support/kernel.js';
import { hasPrograms } from '../support/requirements.js';
import { scratchDir } from '../support/scratch.js';
import { filesUnder } from '../support/stored-files.js';
import { builderOf, writeFiles } from './build-recipe.js';
import { debianPackage, writeDpkgImage } from './dpkg-image.js';

const TIMEOUT_MS = 280_000;

const DOCKERFILES = {
  'installs and upgrades packages': `FROM oci:base
COPY debs/ /tmp/debs/
RUN /usr/bin/dpkg --log=/dev/null -i /tmp/debs/lib_1.deb /tmp/debs/app.deb
RUN /usr/bin/dpkg --log=/dev/null -i /tmp/debs/lib_2.deb && rm -r /tmp/debs
RUN ["sh", "-c", "greeter > /greeting; libgreet >> /greeting"]`,

  'copies from a stage that installed a package': `FROM oci:base AS tools
COPY debs/lib_1.deb /
RUN /usr/bin/dpkg --log=/dev/null -i /lib_1.deb && mkdir -p /out/sub && libgreet > /out/sub/made && chown 7:8 /out/sub/made \\
 && ln /out/sub/made /out/linked && ln -s sub/made /out/pointer && chmod 4711 /out/linked
FROM scratch AS middle
COPY --from=tools /out /payload
FROM middle
COPY --from=tools --chown=5:6 /usr/bin/libgreet /var/lib/libgreet /kept/`,

  'runs as users, with variables and a shell': `ARG WHO=app
FROM oci:base
ARG WHO
ARG GREETING="hello there"
ENV TARGET=/srv/$WHO
RUN mkdir -p $TARGET && chown $WHO $TARGET && echo "$GREETING" > /srv/greeting && mkfifo /srv/pipe
WORKDIR $TARGET
USER $WHO
RUN id -u > id && id -g >> id && echo $HOME > home && pwd > where
USER 1234:50
SHELL ["/bin/env", "VIA=shell", "/bin/sh", "-c"]
RUN echo $VIA $(id -u) > /tmp/numbers
USER root
RUN rm /bin/mkfifo /etc/group && mv /srv/greeting /srv/moved && mkdir /etc/group`,

  'copies by pattern, past .dockerignore': `FROM oci:base
WORKDIR /app
COPY src/ ./
COPY --chown=app:staff --chmod=640 src/*.txt notes.md conf/
COPY notes.md /bin/
COPY notes.md /app/a.txt`,

  'adds archives': `FROM scratch
ADD bundle.tgz /opt/
ADD notes.md /opt/bundle/
COPY bundle.tgz /opt/packed.tgz`,
};

/** The tests share a home, so that one blank serves all their steps. */
const sharedHome = mkdtempSync(join(tmpdir(), 'snapyard-test-'));
afterAll(() => rmSync(sharedHome, { recursive: true, force: true }));

async function setUp() {
  const files = {
    '.dockerignore': '**/*.log\n!src/keep.log\n',
    'notes.md': 'notes',
    'src/a.txt': 'a',
    'src/b.txt': 'b',
    'src/keep.log': 'kept',
    'src/deep/c.txt': 'c',
    'src/deep/noise.log': 'ignored',
    'bundle.tgz': gzipSync(
      tar([dir('bundle', { mode: 0o750 }), file('bundle/f', 'f', { uid: 3 }), symlink('bundle/l', 'f')]),
    ),
    'debs/lib_1.deb': debianPackage('libgreet', '1'),
    'debs/lib_2.deb': debianPackage('libgreet', '2'),
    'debs/app.deb': debianPackage('greeter', '1', 'libgreet'),
  };
  const kernel = await testKernel();
  const builder = builderOf(files, { kernel }, sharedHome);
  writeDpkgImage(join(builder.contextDir, 'base'));
  return { ...builder, kernel };
}

/** It runs in namespaces of its own, so it has no network and leaves no mount. */
function buildahTree(dockerfile: string, contextDir: string): Tree {
  const work = writeFiles(scratchDir(), { Dockerfile: dockerfile });
  const script = `b() { buildah --root "$0/root" --runroot "$0/run" --storage-driver vfs "$@"; }
    b build --quiet --format docker --isolation chroot -f "$0/Dockerfile" -t built "$1" >&2
    b mount "$(b from --pull-never built)"`;
  const options = { cwd: contextDir, encoding: 'utf8', stdio: 'pipe', timeout: 120_000 } as const;
  return folderTree(execFileSync('unshare', ['-mn', 'sh', '-ec', script, work, contextDir], options).trim());
}

const canRun = canMountDisks() && hasPrograms('qemu-system-x86_64', 'buildah', 'busybox', 'dpkg-deb');

describe.runIf(canRun)('a Dockerfile', { timeout: TIMEOUT_MS }, () => {
  it.each(Object.entries(DOCKERFILES))('that %s gives the tree that buildah makes', async (_name, dockerfile) => {
    const { buildTree, contextDir } = await setUp();
    const expected = withoutFields(buildahTree(dockerfile, contextDir), 'mtimeNs');
    expect(withoutFields(await buildTree(dockerfile), 'mtimeNs')).toEqual(expected);
  });

  it('gives a command its cache folders, and keeps what it puts there out of the disk', async () => {
    const tree = await (await setUp()).buildTree(`FROM oci:base
      COPY --chmod=600 notes.md /srv/app/
      WORKDIR /srv
      USER app
      RUN --mount=type=cache,target=/downloads/deep,uid=1000 --mount=type=cache,dst=app,mode=0777 \\
        echo x > /downloads/deep/x && test ! -e app/notes.md && echo y > app/y && cat /downloads/deep/x app/y > /tmp/seen`);
    expect(tree).toMatchObject({ 'tmp/seen': { text: 'x\ny\n' }, 'srv/app': { mode: '0755' } });
    expect(Object.keys(tree).filter((path) => /^(srv|downloads|\.)/.test(path))).toEqual([
      'srv',
      'srv/app',
      'srv/app/notes.md',
    ]);
  });

  it('binds files and stages, mounts memory, and keeps a secret out of every snapshot, key and log', async () => {
    const { home, kernel, contextDir, diskOf } = await setUp();
    const [secret, cli] = [
      'first-line-of-it\nsecond-line-of-it\n',
      commandLine(home, { SNAPYARD_KERNEL: kernel, TOKEN: 'token-value' }),
    ];
    const Dockerfile = `FROM scratch AS data
      COPY --chown=5:6 src/deep /deep
      FROM oci:base
      WORKDIR /work
      RUN --mount=target=. --mount=type=tmpfs,target=out,size=1m --mount=from=data,source=/deep,target=/new/deep,rw \\
        --mount=type=bind,src=src/a.txt,dst=/etc/group --mount=type=secret,id=key,required --mount=type=secret,id=absent \\
        --mount=type=secret,id=token,env=GIVEN --mount=type=cache,target=.cache,z \\
        touch .cache/x && \\
        cat notes.md /new/deep/c.txt /etc/group > /seen && echo x > /new/deep/x && echo x > out/x && ! touch new && \\
        ! head -c 2000000 /dev/zero > out/large && ls /run/secrets >> /seen && busybox stat -c %a /run/secrets/key >> /seen && \\
        cat /run/secrets/key && echo "got $GIVEN"`;
    const secrets = writeFiles(scratchDir(), { key: secret, other: 'another' });
    writeFiles(contextDir, { Dockerfile });
    const build = (file: string) =>
      cli.ok(
        'build',
        '-f',
        join(contextDir, 'Dockerfile'),
        contextDir,
        '--name',
        'app',
        '--no-boot',
        '--secret',
        `id=key,src=${join(secrets, file)}`,
        '--secret',
        'id=token,env=TOKEN',
      );
    expect((await build('key')).stderr).toContain('\n  ***\n  ***\n  got ***\n');
    expect((await build('other')).stderr).not.toContain('got ***');

    const repository = new Repository(new PosixBackend(join(home, 'repository')));
    const tree = await diskTree(await diskOf(await resolveSnapshot(repository, parseRefName('app'))));
    expect(tree).toMatchObject({
      seen: { text: 'notescakey\n400\n' },
      'etc/group': { text: expect.stringContaining('staff') },
    });
    expect(Object.keys(tree).filter((path) => /^(work|new|run|\.)/.test(path))).toEqual(['run', 'work']);
    for (const key of filesUnder(repository.backend.location)) {
      const bytes = readFileSync(join(repository.backend.location, key));
      const frames = key.startsWith('packs') ? decodeUnnamedPackTable(bytes).frames.filter(({ bases }) => !bases) : [];
      const pages = frames.map(
        ({ offset, length, digest }) => decodeFrame(bytes.subarray(offset, offset + length), digest).pages,
      );
      expect(
        [bytes, ...pages].some((stored) => stored.includes('line-of-it') || stored.includes('token-value')),
        key,
      ).toBe(false);
    }
  });

  it('shows a failed step, keeps the steps before it, and goes on to a template with its service running', async () => {
    const { home, kernel, contextDir, buildTree } = await setUp();
    const { run, ok, json } = commandLine(home, { SNAPYARD_KERNEL: kernel });
    const lines = ['FROM oci:base', 'RUN <<EOF', '#!/bin/sh -e', 'echo scripted > /first', 'sleep 999 &', 'EOF'];
    lines.push('RUN cat <<EOF > /second && ! busybox pidof sleep && busybox ip route > /routes', '$PATH', 'EOF');
    const build = (lastLine: string, ...flags: string[]) => {
      writeFiles(contextDir, { Dockerfile: [...lines, lastLine].join('\n') });
      return run('build', '-f', join(contextDir, 'Dockerfile'), contextDir, '--name', 'app', '--json', ...flags);
    };

    const names = await json('ls');
    const failed = await build('RUN printf "\\033[31mWHAT %s WRONG\\n" WENT >&2; exit 7');
    expect(failed).toMatchObject({ status: 2, stdout: '' });
    expect(failed.stderr).toMatch(/^error: Dockerfile line 10: RUN .*exited with 7, after: WHAT WENT WRONG$/m);
    expect(failed.stderr).toContain('\n  WHAT WENT WRONG\n');
    // A cgroup runs out sooner than the step's 2 GiB.
    const limit = 'echo +memory > cgroup.subtree_control; mkdir s; echo 8M > s/memory.max; echo $$ > s/cgroup.procs';
    const killed = await build(`RUN cd /sys/fs/cgroup; ${limit}; busybox tail /dev/zero`);
    expect(killed.stderr).toMatch(/exited with 137.*The guest ran out of memory: give a larger --memory/s);
    expect(await json('ls')).toEqual(names);

    const service = ['--start-cmd', 'sleep 1; echo $$ > /pid; exec sleep 9999', '--ready-cmd', 'test -s /pid'];
    const flags = [...service, '--cpus', '2', '--memory', '256M'];
    const built = await build('ENV FIXED=yes', ...flags);
    expect(built.stderr.match(/^ {2}cached$/gm), built.stderr).toHaveLength(3);
    expect((await json('inspect', 'app')).resources).toEqual({ cpus: 2, memoryBytes: 2 ** 28 });
    const check = 'kill -0 $(cat /pid) && cat /first /second && echo $FIXED && head -c 7 /routes';
    expect((await ok('run', 'app', '--', 'sh', '-c', check)).stdout).toBe('scripted\n/usr/bin\nyes\ndefault');
    expect((await build('ENV FIXED=yes', ...flags)).stdout).toBe(built.stdout);

    // The template's disk was captured while mounted.
    const child = await buildTree('FROM app\nCOPY notes.md /');
    expect(child).toMatchObject({
      first: { text: 'scripted\n' },
      pid: { type: 'file' },
      'notes.md': { text: 'notes' },
    });
  });
});
