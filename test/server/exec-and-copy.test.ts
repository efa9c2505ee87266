import { execFileSync } from 'node:child_process';
import * as fs from 'node:fs';
import { join } from 'node:path';
import { PassThrough, Readable } from 'node:stream';
import { text } from 'node:stream/consumers';
import fc from 'fast-check';
import { afterAll, beforeAll, describe, expect, it, vi } from 'vitest';
import { copyFromSandbox, copyToSandbox, execInSandbox } from '../../client/index.js';
import { readEnvelopes } from '../../client/wire/envelopes.js';
import { decodeTree, encodeTree } from '../../client/wire/tree-stream.js';
import { MiB, writeHostTree } from '../../core/index.js';
import { type ContainedAgent, canContainAgent, startContainedAgent } from '../agent/contained-agent.js';
import { scratchDir, seededBytes } from '../support/scratch.js';
import { startTrafficFront, type TrafficFront } from './traffic-front.js';

describe.runIf(canContainAgent())('exec and cp', () => {
  let guest: ContainedAgent;
  let front: TrafficFront;
  const copyIn = (source: string, destination: string) => copyToSandbox(front.address, { source, destination });
  const copyOut = (source: string, destination: string) => copyFromSandbox(front.address, { source, destination });

  async function exec(argv: string[], options: Partial<Parameters<typeof execInSandbox>[1]> = {}) {
    const [stdout, stderr] = [new PassThrough(), new PassThrough()];
    const texts = Promise.all([text(stdout), text(stderr)]);
    const status = await execInSandbox(front.address, { argv, stdout, stderr, ...options });
    for (const stream of [stdout, stderr]) stream.end();
    return [status, ...(await texts)];
  }

  beforeAll(async () => {
    guest = await startContainedAgent();
    front = await startTrafficFront({ agent: guest.agent, defaults: { user: 'user' } });
  });
  afterAll(async () => {
    front?.stop();
    await guest?.stop();
  });

  it("gives a command its input, and the caller its output and a shell's status", async () => {
    const stdin = Readable.from(['a', 'b']);
    expect(await exec(['sh', '-c', 'cat; id -g >&2; sleep 9 & exit 4'], { stdin, user: '7:8' })).toEqual([
      4,
      'ab',
      '8\n',
    ]);
    expect(await exec(['sh', '-c', 'kill -TERM $$'], { stdin: new PassThrough() })).toEqual([143, '', '']);
    expect(await exec(['sh', '-c', 'test -t 0 && wc -c'], { tty: true, stdin: Readable.from(['abc']) })).toEqual([
      0,
      'abc3\r\n',
      '',
    ]);
    await expect(exec(['nothing'])).rejects.toMatchObject({ exitCode: 127 });
    await expect(exec(['/etc/passwd'])).rejects.toMatchObject({ exitCode: 126 });
  });

  it('interrupts the command when the caller is interrupted', async () => {
    const interruption = new AbortController();
    const stdout = new PassThrough().on('data', () => interruption.abort());
    const running = exec(['sh', '-c', 'echo up; exec sleep 99'], { stdout, signal: interruption.signal });
    await expect(running).rejects.toMatchObject({ name: 'AbortError' });
    await vi.waitFor(async () => expect(await guest.agent.listProcesses()).toEqual([]), { timeout: 30_000 });
  });

  it('copies a tree in and out with its contents, modes, links, times and odd names', async () => {
    const folder = scratchDir();
    const tree = join(folder, 'tree');
    fs.mkdirSync(join(tree, 'a/empty'), { recursive: true });
    fs.writeFileSync(join(tree, 'a/large'), seededBytes('large', MiB + 1), { mode: 0o750 });
    fs.writeFileSync(Buffer.from(`${tree}/odd\xff\n`, 'latin1'), '');
    fs.symlinkSync('../nowhere', join(tree, 'a/link'));
    for (let index = 0; index < 200; index++) fs.writeFileSync(join(tree, `f${index}`), seededBytes(index, index));
    fs.chmodSync(join(tree, 'a/empty'), 0o1777);
    fs.chmodSync(join(tree, 'a'), 0o555);
    await copyIn(tree, '/tmp');
    expect(await guest.sh('stat -c %U /tmp/tree/a/large')).toBe('user');
    await copyOut('/tmp/tree', join(folder, 'back'));
    const listing =
      'find . ! -type l -printf "%p %m %Ts\\n" | sort; find . -type l -printf %l; find . -type f -exec cksum {} + | sort';
    const describeTree = (cwd: string) => execFileSync('sh', ['-c', listing], { cwd, encoding: 'latin1' });
    expect(describeTree(join(folder, 'back'))).toBe(describeTree(tree));
    fs.writeFileSync(join(tree, 'f1'), 'newer');
    await copyIn(tree, '/tmp');
    expect(await guest.sh('cat /tmp/tree/f1')).toBe('newer');
  });

  it('places a copy as docker cp does, and names what is wrong', async () => {
    const folder = scratchDir();
    await guest.sh('mkdir /tmp/d; echo x > /tmp/d/x; chmod 4755 /tmp/d/x; mkfifo /tmp/d/fifo');
    await copyOut('/tmp/d/.', folder);
    await copyOut('/tmp/d', folder);
    await copyOut('/tmp/d/x', join(folder, 'y'));
    expect(fs.readdirSync(folder, { recursive: true }).sort()).toEqual(['d', 'd/x', 'x', 'y']);
    expect(fs.statSync(join(folder, 'y')).mode & 0o7777).toBe(0o755);
    await copyIn(`${folder}/d/.`, '~');
    expect(await guest.sh('cat /home/user/x')).toBe('x');
    await expect(copyOut('/tmp/none', folder)).rejects.toMatchObject({ exitCode: 3 });
    await expect(copyOut('/tmp/d', join(folder, 'y'))).rejects.toMatchObject({ exitCode: 2 });
    await expect(copyIn(join(folder, 'none'), '/tmp')).rejects.toMatchObject({ code: 'no-such-file' });
    fs.writeFileSync(join(folder, 'big'), Buffer.alloc(16 * MiB));
    await expect(copyIn(join(folder, 'big'), '/tmp/none/')).rejects.toThrow('not a directory');
    await expect(copyIn(folder, '/tmp/none/deeper')).rejects.toMatchObject({ exitCode: 3 });
  });
});

it('writes nothing outside the destination, whatever entries arrive', async () => {
  const folder = scratchDir();
  const outside = join(folder, 'outside');
  fs.mkdirSync(outside);
  fs.writeFileSync(join(outside, 'a'), 'kept');
  const stateOutside = () => [
    fs.readdirSync(folder),
    fs.readdirSync(outside),
    fs.statSync(outside),
    fs.readFileSync(join(outside, 'a'), 'utf8'),
  ];
  const entry = fc.record({
    type: fc.constantFrom('file', 'directory', 'symlink'),
    name: fc.oneof(
      { arbitrary: fc.constant('a'), weight: 8 },
      { arbitrary: fc.constantFrom('..', '.', '', '../outside/a', 'a/a', '\u012f'), weight: 1 },
    ),
    depth: fc.constantFrom(1, 1, 1, 1, 2, 2, 0),
    target: fc.constantFrom(outside, join(outside, 'a'), '../..'),
  });
  const runs = join(folder, 'runs');
  fs.mkdirSync(runs);
  const before = JSON.stringify(stateOutside(), (key, value) => (key.startsWith('atime') ? undefined : value));
  const property = fc.asyncProperty(fc.array(entry, { maxLength: 5 }), async (entries) => {
    const items = [{ type: 'directory', name: 'root', depth: 0 }, ...entries].map((item) => ({
      ...item,
      mode: 0o777,
      modifiedMs: 1,
      content: item.type === 'file' ? [Buffer.from('changed')] : [],
    }));
    const received = decodeTree(readEnvelopes(encodeTree(Readable.from(items))));
    await writeHostTree(received, undefined, join(runs, 'copy')).catch((error) => expect(error.exitCode).toBe(2));
    expect(fs.readdirSync(runs)).toEqual(['copy']);
    fs.rmSync(join(runs, 'copy'), { recursive: true });
    expect(JSON.stringify(stateOutside(), (key, value) => (key.startsWith('atime') ? undefined : value))).toBe(before);
  });
  await fc.assert(property, { seed: 7, numRuns: 200 });
});
