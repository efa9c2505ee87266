// biome-ignore-all lint/suspicious/noTemplateCurlyInString: these are a Dockerfile's variables
import { execFileSync } from 'node:child_process';
import { once } from 'node:events';
import { chownSync, existsSync, readFileSync, symlinkSync, utimesSync } from 'node:fs';
import { createServer } from 'node:http';
import { join } from 'node:path';
import { text as textOf } from 'node:stream/consumers';
import { gzipSync } from 'node:zlib';
import { describe, expect, it, onTestFinished } from 'vitest';
import type { Step } from '../../builder/index.js';
import { MiB, parseRefName } from '../../core/index.js';
import { ociDigest } from '../../formats/index.js';
import { commandLine } from '../support/cli.js';
import { canMountDisks } from '../support/disk-tree.js';
import { dir, file, hardLink, symlink, tar, writeLayout } from '../support/images.js';
import { hasPrograms } from '../support/requirements.js';
import { scratchDir } from '../support/scratch.js';
import { savedAs } from './build-disk.js';
import { builderOf, writeFiles } from './build-recipe.js';

const BASE = tar([
  file('etc/passwd', 'root:x:0:0::/root:/bin/sh\napp:x:1000:1001::/home/app:/bin/sh\n'),
  file('etc/group', 'staff:x:50:\n'),
  dir('usr/bin'),
  symlink('bin', 'usr/bin'),
]);

describe.runIf(canMountDisks())('COPY and ADD', () => {
  it('keep parents and leave out what is excluded', async () => {
    const paths = ['x/a.txt', 'x/y/a.txt', 'x/y/b.md', 'x/y/z/c.txt', 'top.md', 'top.txt'];
    const { buildTree, contextDir } = builderOf(Object.fromEntries(paths.map((path) => [path, path])));
    symlinkSync('a.txt', join(contextDir, 'x/link'));
    const tree = await buildTree(`FROM scratch AS source
      COPY --chown=5:6 x /x
      FROM scratch
      COPY --parents ./x/a.txt x/link top.md /one
      COPY --parents x/./y/*.txt /two/
      COPY --parents --exclude=**/z x/**/*.txt /three/
      COPY --exclude=*.md top* /four/
      COPY --exclude=**/*.txt --exclude=link --exclude=!y/z/c.txt x /five
      COPY --from=source --parents /x/y/z /six/
      COPY --from=source /x/y/z /six/`);
    expect(
      Object.keys(tree)
        .filter((path) => /\.|link/.test(path))
        .sort(),
    ).toEqual([
      'five/y/b.md',
      'five/y/z/c.txt',
      'four/top.txt',
      'one/top.md',
      'one/x/a.txt',
      'one/x/link',
      'six/c.txt',
      'six/x/y/z/c.txt',
      'three/x/a.txt',
      'three/x/y/a.txt',
      'two/y/a.txt',
    ]);
    expect(tree).toMatchObject({
      'one/x/link': { type: 'symlink' },
      'six/x/y': { uid: 5 },
      'two/y/a.txt': { text: 'x/y/a.txt' },
    });
  });

  it('leave parents that exist as they are, and make no folder that was excluded and is empty', async () => {
    const { buildTree } = builderOf({
      'base.tar': BASE,
      'usr/bin/new/tool': 't',
      'docs/a.md': 'a',
      'src/deep/a.go': 'g',
    });
    const tree = await buildTree(`FROM ./base.tar
      COPY --parents --chown=app usr/bin/new/tool /
      COPY --exclude=* --exclude=!**/*.go . /go`);
    expect(tree).toMatchObject({ usr: { uid: 0 }, 'usr/bin': { uid: 0 }, 'usr/bin/new': { uid: 1000 } });
    expect(
      Object.keys(tree)
        .filter((path) => path.startsWith('go/'))
        .sort(),
    ).toEqual(['go/src', 'go/src/deep', 'go/src/deep/a.go']);
  });

  it('take several sources, patterns, owners and modes as Docker does', async () => {
    const files = { 'base.tar': BASE, 'a.txt': 'a', 'b.txt': 'b', 'root/bin/tool': 't', '[id].js': 'i', 'a b': 's' };
    const { buildTree, contextDir } = builderOf(files);
    chownSync(join(contextDir, 'a.txt'), 5, 5);
    const tree = await buildTree(`FROM ./base.tar
      COPY a.txt b.txt two/
      COPY --chown=app --chmod=0600 *.txt absent* [id].js /deep/er/
      COPY --chown=7:staff a.txt /renamed
      COPY ["a b", "/etc"]
      COPY root/ /`);
    expect(tree).toMatchObject({
      'two/a.txt': { text: 'a', uid: 0 },
      'two/b.txt': { text: 'b' },
      deep: { uid: 1000, gid: 1001, mode: '0755' },
      'deep/er/b.txt': { uid: 1000, gid: 1001, mode: '0600' },
      'deep/er/[id].js': { text: 'i' },
      renamed: { text: 'a', uid: 7, gid: 50 },
      'etc/a b': { text: 's' },
      bin: { type: 'symlink' },
      'usr/bin/tool': { text: 't' },
    });
  });

  it('read nothing outside the context, and nothing that .dockerignore names', async () => {
    const files = {
      '.dockerignore': '.*\r\nlogs\r\n!logs/keep\r\nskipped',
      'logs/keep': '',
      'logs/x': '',
      'skipped/x': '',
      'etc/hostname': 'inside',
    };
    const { build, buildTree, contextDir } = builderOf(files);
    symlinkSync('/etc/hostname', join(contextDir, 'link'));
    const tree = await buildTree('FROM scratch\nCOPY . /\nCOPY link /followed\nCOPY ../../etc/hostname /up');
    expect(Object.keys(tree)).toEqual(['etc', 'etc/hostname', 'followed', 'link', 'logs', 'logs/keep', 'up']);
    expect(tree).toMatchObject({ link: { type: 'symlink' }, followed: { text: 'inside' }, up: { text: 'inside' } });
    await expect(build('FROM scratch\nCOPY skipped/x /')).rejects.toThrow('line 2');
  });

  it('take files from stages and images, and build only the stages that are needed', async () => {
    const { buildTree } = builderOf({
      'base.tar': BASE,
      'links.tar': tar([file('d/a', 'a', { uid: 9 }), hardLink('d/b', 'd/a')]),
    });
    const dockerfile = `ARG BASE=./links.tar
      FROM $BASE AS First
      FROM scratch AS wanted
      COPY --from=first /d /owned
      COPY --from=0 --chown=3 d/a /a
      COPY --from=./base.tar /etc/group /
      FROM ./absent.tar`;
    expect(await buildTree(dockerfile, { target: 'wanted' })).toMatchObject({
      'owned/b': { text: 'a', uid: 9, links: 2 },
      a: { uid: 3, gid: 3, links: 1 },
      group: { text: 'staff:x:50:\n' },
    });
  });

  it.runIf(hasPrograms('xz'))('unpack tars, fetch URLs and write here-documents', async () => {
    const archive = tar([file('in/side', 'x', { uid: 4 })]);
    const files = {
      'a.tgz': gzipSync(archive),
      'a.xz': execFileSync('xz', { input: archive }),
      'no.tar.gz': gzipSync('text'),
    };
    const server = createServer((_request, response) => response.end('served')).listen(0, '127.0.0.1');
    onTestFinished(() => void server.close());
    await once(server, 'listening');
    const url = `http://127.0.0.1:${server.address().port}/get.sh?v=1`;
    const { build, buildTree } = builderOf(files);
    const lines = ['FROM scratch', 'ARG V=1', 'ADD a.tgz no.tar.gz /gz/', 'ADD a.xz /xz', 'COPY a.tgz /'];
    lines.push(
      `ADD --checksum=${ociDigest('served')} ${url} /`,
      'COPY <<one <<"two" /texts/',
      '"$V"',
      'one',
      '$V',
      'two',
    );
    expect(await buildTree(lines.join('\n'))).toMatchObject({
      'gz/in/side': { text: 'x', uid: 4 },
      'gz/no.tar.gz': { type: 'file' },
      'xz/in/side': { text: 'x' },
      'a.tgz': { type: 'file' },
      'get.sh': { text: 'served', mode: '0600' },
      'texts/one': { text: '"1"\n', mode: '0644' },
      'texts/two': { text: '$V\n' },
    });
    await expect(build(`FROM scratch\nADD --checksum=${ociDigest('other')} ${url} /`)).rejects.toThrow(
      'has the digest',
    );
  });

  it("decode a URL's file name and its login, in which a bare % stands for itself", async () => {
    const server = createServer(({ headers }, response) => response.end(atob(headers.authorization?.slice(6) ?? '')));
    onTestFinished(() => void server.close());
    await once(server.listen(0, '127.0.0.1'), 'listening');
    const host = `127.0.0.1:${server.address().port}`;
    const urls = [`me%40x:50%off@${host}/g%2B%2B.deb`, `${host}/..%2F..%2Fup`, `${host}/100%`, `${host}/a/`];
    const tree = await builderOf().buildTree(`FROM scratch\nADD ${urls.map((url) => `http://${url}`).join(' ')} /d/`);
    expect(Object.keys(tree).sort()).toEqual(['d', 'd/100%', 'd/download', 'd/g++.deb', 'd/up']);
    expect(tree['d/g++.deb']?.text).toBe('me@x:50%off');
  });
});

describe.runIf(canMountDisks())('a Dockerfile', () => {
  it('makes a WORKDIR that does not exist, for a USER who has no passwd entry', async () => {
    const { build, treeOf } = builderOf();
    const record = await build('FROM scratch\nUSER 1000:1000\nWORKDIR /a\nWORKDIR b');
    expect(record.image).toMatchObject({ user: '1000:1000', workingDir: '/a/b' });
    expect((await treeOf(record))['a/b']).toMatchObject({ type: 'dir', uid: 1000, gid: 1000 });
  });

  it("keeps its settings over the base's, and no build argument", async () => {
    const config = {
      Env: ['PATH=/base', 'KEPT=1'],
      Cmd: ['base'],
      Labels: { a: 'base' },
      OnBuild: ['ENV TRIGGERED=$KEPT'],
    };
    const dockerfile = `ARG GLOBAL=g
      FROM oci:${writeLayout(scratchDir(), [[]], config)}
      ENV UNSEEN=$GLOBAL
      ARG GLOBAL GIVEN=default KEPT=arg
      ENV PATH=/new:$PATH OLD=$PATH ALL="$GLOBAL $GIVEN $KEPT"
      LABEL b="\${GIVEN}"
      EXPOSE 80 53-54/udp
      SHELL ["/bin/bash", "-c"]
      ENTRYPOINT serve $PATH`;
    const record = await builderOf().build(dockerfile, { buildArgs: { GIVEN: 'given' } });
    expect(record.image).toMatchObject({
      env: ['PATH=/new:/base', 'KEPT=1', 'TRIGGERED=1', 'UNSEEN=', 'OLD=/base', 'ALL=g given 1'],
      exposedPorts: ['80/tcp', '53/udp', '54/udp'],
      entrypoint: ['/bin/bash', '-c', 'serve $PATH'],
    });
    expect(record.image?.cmd).toBeUndefined();
    expect(record.labels).toEqual({ a: 'base', b: 'given' });
  });

  it('starts from a template, and can make its disk larger', async () => {
    const { build, treeOf } = builderOf({ a: 'a' });
    await build('FROM scratch\nENV A=1\nCOPY a /first', { name: parseRefName('parent'), diskBytes: 2 ** 24 });
    const child = await build('FROM parent\nCOPY a /second$A', { diskBytes: 2 ** 25 });
    expect(child.parts.disk?.size).toBe(2 ** 25);
    expect(Object.keys(await treeOf(child))).toEqual(['first', 'second1']);
    await expect(build('FROM parent', { diskBytes: 2 ** 23 })).rejects.toThrow('at least 16 MiB');
  });

  it('is cached up to the first step whose input has changed, whatever the times', async () => {
    const { build, cachedSteps, contextDir, treeOf } = builderOf({ a: 'a', b: 'b' });
    const dockerfile = 'FROM scratch\nCOPY a /\nCOPY b /\nWORKDIR /w';
    await build(dockerfile);
    utimesSync(join(contextDir, 'a'), 1, 1);
    await build(dockerfile);
    expect(cachedSteps()).toEqual([0, 1, 2, 3]);
    writeFiles(contextDir, { b: 'B' });
    expect((await treeOf(await build(dockerfile))).b).toMatchObject({ text: 'B' });
    expect(cachedSteps()).toEqual([0, 1]);
    await build(dockerfile, { noCache: true });
    expect(cachedSteps()).toEqual([]);
  });

  it.each([
    ['FORM x', 'FORM is not an instruction'],
    ['RUN --mount=type=ssh true', '--mount=type=ssh is not supported'],
    ['RUN --mount=type=secret,id=a,required true', 'secret "a" is required'],
    ['RUN --mount=type=tmpfs true', 'needs a target'],
    ['RUN --mount=target=/a,sorce=a true', 'no option "sorce"'],
    ['RUN --mount=target=/a,source=absent true', 'no "absent" to copy'],
    ['RUN --network=host true', '--network=host is not supported'],
    ['ADD --parents a /', '--parents is not supported'],
    ['COPY absent /', 'no "absent" to copy'],
    ['COPY --chmod=9 a /', 'not a file mode'],
    ['COPY --from=self a /', 'in a circle'],
    ['ADD git@host:a.git /', 'Git repository'],
    ['ENV A="open', 'closing " is missing'],
    ['EXPOSE http', 'not a port'],
  ])('with "%s" is refused by its line, before any work', async (line, words) => {
    const { build, logs, home } = builderOf({ a: 'a' });
    const error = await build(`FROM scratch AS self\nCOPY a /\n\n${line}`).catch((thrown) => thrown);
    expect(error).toMatchObject({ kind: 'bad-input', message: expect.stringMatching(/^Dockerfile line 4: /) });
    expect(error.message).toContain(words);
    expect([logs, existsSync(join(home, 'repository'))]).toEqual([[], false]);
  });

  it('is read from standard input, but no further than the limit', async () => {
    const { start } = commandLine(scratchDir());
    const buildFrom = () => start('build', '-f', '-', scratchDir(), '--name', 'app', '--no-boot');
    const [sound, endless] = [buildFrom(), buildFrom()];
    sound.stdin.end('FROM scratch\n');
    endless.stdin.on('error', () => {}).write(Buffer.alloc(5 * MiB, '#'));
    const [[soundStatus], [status], errors] = await Promise.all([
      once(sound, 'exit'),
      once(endless, 'exit'),
      textOf(endless.stderr),
    ]);
    expect([soundStatus, status, errors]).toEqual([0, 2, expect.stringContaining('over the limit')]);
  });

  it('is refused when the end of its .dockerignore would be lost', async () => {
    const { build } = builderOf({ '.dockerignore': `${'#'.repeat(4 * MiB)}\nsecret\n`, secret: 's' });
    await expect(build('FROM scratch\nCOPY . /')).rejects.toThrow('.dockerignore is over the limit');
  });

  it('is built by the command, which warns of what it skips', async () => {
    const context = writeFiles(scratchDir(), { Dockerfile: 'FROM scratch\nARG A B\nVOLUME /data\nENV C=$A$B\n' });
    const { ok, json } = commandLine(scratchDir(), { B: 'b' });
    const flags = ['--build-arg', 'A=a=', '--build-arg', 'B', '--name', 'app', '--no-boot'];
    const { stderr } = await ok('build', '-f', join(context, 'Dockerfile'), context, ...flags);
    expect(stderr).toContain('warning: Dockerfile line 3: VOLUME is skipped');
    expect((await json('inspect', 'app')).image.env).toEqual(['C=a=b']);
    expect(await json('ls')).toMatchObject([{ name: 'app' }]);
  });
});

it.runIf(canMountDisks())('builds a list of steps that adds a user and copies from an archive', async () => {
  const { buildTree, build, cachedSteps } = builderOf();
  const base = { kind: 'image', image: { path: savedAs('base', BASE), tag: undefined, format: undefined } } as const;
  const members = [file('src/a', 'a', { uid: 77 }), symlink('src/link', 'a')];
  const from = { kind: 'archive', path: savedAs('files', gzipSync(tar(members))) } as const;
  const stepsWith = (force: boolean): Step[] => [
    { label: 'USER', kind: 'user', user: 'user', creates: true },
    { label: 'WORKDIR', kind: 'workdir', path: '/home/user', force },
    {
      label: 'COPY',
      kind: 'copy',
      from,
      sources: [{ kind: 'path', path: 'src' }],
      destination: 'app',
      ownedByUser: true,
    },
  ];
  expect(await buildTree({ stages: [{ base, steps: stepsWith(false) }] })).toMatchObject({
    'etc/passwd': { text: expect.stringContaining('\nuser:x:1001:1001::/home/user:/bin/sh\n') },
    'home/user': { uid: 1001 },
    'home/user/app/a': { text: 'a', uid: 1001, gid: 1001 },
    'home/user/app/link': { target: 'a' },
  });
  await build({ stages: [{ base, steps: stepsWith(true) }] });
  expect(cachedSteps()).toEqual([1]);
});

describe("an image's ONBUILD", () => {
  const baseWith = (trigger: string) => `oci:${writeLayout(scratchDir(), [[]], { OnBuild: [trigger] })}`;

  it("reaches neither the host's files nor its services", async () => {
    const outside = writeFiles(scratchDir(), { secret: 's' });
    for (const trigger of [
      `COPY --from=${outside} secret /`,
      'COPY --from=127.0.0.1:1/private / /',
      'ADD http://127.0.0.1:1/token /',
      `ONBUILD COPY --from=${outside} secret /`,
    ]) {
      const building = builderOf().build(`FROM ${baseWith(trigger)} AS base\nFROM base`);
      await expect(building, trigger).rejects.toMatchObject({
        exitCode: 2,
        message: expect.stringContaining('ONBUILD'),
      });
    }
  });

  it('copies from the context and from a stage', async () => {
    const { build, logs } = builderOf({ a: 'a' });
    await build(`FROM ${baseWith('COPY a /a')} AS first\nFROM ${baseWith('COPY --from=first /a /b')}`);
    expect(logs.filter(({ text }) => text.includes('(ONBUILD): COPY'))).toHaveLength(2);
  });
});

describe("an image's variables", () => {
  const baseWith = (config: object) => `oci:${writeLayout(scratchDir(), [[]], config)}`;

  it('choose neither a path on the host nor a server', async () => {
    const outside = writeFiles(scratchDir(), { secret: 's' });
    const withEnv = baseWith({ Env: [`TOOLS=${outside}`, 'FILE=http://127.0.0.1:1/token', 'PORT=1', 'KEY=OWN'] });
    for (const [base, lines] of [
      [withEnv, 'ARG TOOLS=./tools\nCOPY --from=$TOOLS secret /'],
      [withEnv, 'ENV OTHER=${TOOLS:-./tools}\nFROM base\nCOPY --from=$OTHER secret /'],
      [withEnv, `ENV OWN=./tools\nENV $KEY=${outside}\nCOPY --from=$OWN secret /`],
      [withEnv, 'ADD $FILE /'],
      [withEnv, 'ADD http://127.0.0.1:$PORT/token /'],
      [baseWith({ OnBuild: [`ENV TOOLS=${outside}`] }), 'COPY --from=$TOOLS secret /'],
    ]) {
      const building = builderOf().build(`FROM ${base} AS base\n${lines}`);
      await expect(building, lines).rejects.toMatchObject({ exitCode: 2, code: 'untrusted-variable' });
    }
  });

  it("may choose a stage and a URL's path, and give way to the Dockerfile's own", async () => {
    const paths: unknown[] = [];
    const server = createServer((request, response) => response.end(String(paths.push(request.url))));
    await once(server.listen(0, '127.0.0.1'), 'listening');
    onTestFinished(() => void server.close());
    const { build } = builderOf({ 'tools/a': 'a' });
    await build(`FROM ./tools AS first
      FROM ${baseWith({ Env: ['STAGE=first', 'VERSION=3', 'TOOLS=/absent'] })}
      ARG HOST=127.0.0.1:${(server.address() as { port: number }).port}
      ENV TOOLS=./tools
      COPY --from=$STAGE a /a
      COPY --from=$TOOLS a /b
      ADD http://$HOST/$VERSION/c /`);
    expect(paths).toEqual(['/3/c']);
  });
});

it("does not let an archive plant its disk in the step cache under another image's digest", async () => {
  const layout = writeLayout(scratchDir(), [[file('a', 'a')]]);
  const [{ digest }] = JSON.parse(readFileSync(join(layout, 'index.json'), 'utf8')).manifests;
  const planted = writeFiles(scratchDir(), {
    'manifest.json': '[{"Config":"config.json","Layers":[]}]',
    'config.json': readFileSync(join(layout, 'blobs', ...digest.split(':'))),
  });
  const { build } = builderOf();
  const [first, second] = [await build({ source: planted }), await build({ source: layout })];
  expect(second.parts).not.toEqual(first.parts);
});
