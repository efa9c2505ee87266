import { buffer } from 'node:stream/consumers';
import { setTimeout as delay } from 'node:timers/promises';
import { afterAll, beforeAll, describe, expect, it, vi } from 'vitest';
import { collect, MiB } from '../../core/index.js';
import { REQUESTS } from '../../runtime/agent/protocol.js';
import { type Agent, connectAgent, type GuestProcess } from '../../runtime/index.js';
import { seededBytes } from '../support/scratch.js';
import { type ContainedAgent, canContainAgent, startContainedAgent } from './contained-agent.js';

async function outputOf(watched: GuestProcess) {
  return Buffer.concat((await collect(watched.output())).map(({ data }) => data));
}

describe.runIf(canContainAgent())('the guest agent', () => {
  let guest: ContainedAgent;
  let agent: Agent;
  const shell = (script: string) => ['sh', '-c', script];
  const eventually = (check: () => Promise<unknown>) => vi.waitFor(check, { timeout: 30_000 });

  beforeAll(async () => {
    guest = await startContainedAgent();
    agent = guest.agent;
  });
  afterAll(() => guest?.stop());

  it('passes arguments, variables and a directory as they are, and keeps the streams apart', async () => {
    const argv = [...shell('echo "$1|$A|$PWD"; echo bad >&2; exit 3'), 'sh', '$(x) "é"'];
    const result = await agent.run({ argv, env: { A: 'b=c' }, cwd: '/tmp' });
    expect(result).toEqual({ status: 3, timedOut: false, stdout: '$(x) "é"|b=c|/tmp\n', stderr: 'bad\n' });
  });

  it.each([
    ['user', '1000 1000 50 /home/user'],
    ['1000', '1000 1000 50 /home/user'],
    ['user:staff', '1000 50 /home/user'],
    ['4321:8765', '4321 8765 /'],
  ])('runs as %s', async (user, expected) => {
    expect(
      await guest.sh(
        'echo $(id -u) $(grep Groups /proc/self/status | cut -f2 | tr " " "\\n" | sort) $HOME >/proc/self/fd/1',
        user,
      ),
    ).toBe(expected);
  });

  it.each([
    [{ argv: ['nothing'] }, 127, 'no such file'],
    [{ argv: ['/etc/passwd'] }, 126, 'permission denied'],
    [{ argv: ['true'], cwd: '/nowhere' }, 126, 'working directory "/nowhere"'],
    [{ argv: ['true'], user: 'nobody' }, 126, 'not in /etc/passwd'],
    [{ argv: ['true'], user: 'user:none' }, 126, 'not in /etc/group'],
  ])('says why %j cannot start', async (command, exitCode, cause) => {
    await expect(agent.run(command)).rejects.toMatchObject({ exitCode, message: expect.stringContaining(cause) });
  });

  it('carries megabytes through standard input and output', async () => {
    const bytes = seededBytes('stdin', 3 * MiB);
    const cat = await agent.spawn({ argv: ['cat'], stdin: true });
    const [output] = await Promise.all([outputOf(cat), cat.write(bytes).then(() => cat.closeStdin())]);
    expect(output.equals(bytes)).toBe(true);
  });

  it('gives a terminal that can be resized and interrupted', async () => {
    const terminal = await agent.spawn({
      argv: shell('read a; stty size; exec sleep 99'),
      terminal: { columns: 80, rows: 24 },
    });
    await terminal.resize({ columns: 100, rows: 40 });
    await terminal.write(Buffer.from('\n'));
    let text = '';
    const exit = await terminal.wait(({ data }) => {
      text += data;
      if (data.includes('100')) return terminal.write(Buffer.from('\x03'));
    });
    expect([text.includes('40 100'), exit.status]).toEqual([true, 130]);
  });

  it('keeps a process when its connections die, for several new watchers, and then its exit', async () => {
    const first = await connectAgent(guest.dial);
    const { pid } = await first.spawn({ argv: shell('read a; echo $a; exit 7'), stdin: true, tag: 'kept' });
    first.close();
    expect(await agent.listProcesses()).toMatchObject([{ pid, tag: 'kept', stdin: true }]);
    const watchers = [await agent.attach(pid), await agent.attach(pid)];
    await agent.process(pid).write(Buffer.from('again\n'));
    expect((await Promise.all(watchers.map(outputOf))).map(String)).toEqual(['again\n', 'again\n']);
    expect(await (await agent.attach(pid)).wait()).toMatchObject({ status: 7 });
    await expect(agent.process(pid).kill()).rejects.toMatchObject({ code: 'ESRCH' });
  });

  it('holds a process back while its watcher does not read, and discards output once it has none', async () => {
    const flood = await agent.spawn({ argv: shell('dd if=/dev/zero bs=1M count=30; touch /tmp/flooded') });
    await delay(500);
    expect(await guest.sh('ls /tmp/flooded')).toBe('');
    flood.detach();
    await eventually(async () => expect(await guest.sh('ls /tmp/flooded')).not.toBe(''));
  });

  it('waits for background children only when asked, and reaps orphans', async () => {
    const argv = shell('(sleep 0.3; echo late) & echo early');
    expect((await agent.run({ argv, waitForOutput: true })).stdout).toBe('early\nlate\n');
    const left = await agent.run({ argv: shell('sleep 99 & echo $!') });
    await guest.sh(`kill ${left.stdout}`);
    await eventually(async () => expect(await guest.sh(`ls /proc/${left.stdout}`)).toBe(''));
  });

  it('kills the whole group at its deadline', async () => {
    const result = await agent.run({ argv: shell('sleep 99 | cat'), timeoutMs: 100, waitForOutput: true });
    expect(result).toMatchObject({ status: 137, signal: 9, timedOut: true });
  });

  it("makes file calls with the user's rights, or with root's when privileged", async () => {
    {
      await using files = await agent.files({ user: 'user' });
      await expect(files.write('/etc/mine', Buffer.from('x'))).rejects.toMatchObject({ code: 'EACCES' });
    }
    await using files = await agent.files({ user: 'user', privileged: true });
    await files.write('/opt/a/mine', Buffer.from('x'), { parents: true });
    expect(await guest.sh('stat -c %u:%g:%a /opt/a /opt/a/mine')).toBe('1000:1000:755\n1000:1000:644');
  });

  it.each([0, 1, 32768, 32769, 294912, 2 * MiB + 1])('reads back a streamed file of %i bytes', async (size) => {
    await using files = await agent.files();
    const bytes = seededBytes(size, size);
    await files.write(
      '/tmp/file',
      (async function* () {
        yield bytes;
      })(),
    );
    expect((await files.readFile('/tmp/file')).equals(bytes)).toBe(true);
  });

  it('pipelines thousands of files, lists them, and removes the tree without following links', async () => {
    await using files = await agent.files();
    const names = Array.from({ length: 2000 }, (_, index) => `f${index}\xff`);
    await Promise.all([
      files.mkdir('/tmp/many/deep', { parents: true }),
      files.symlink('/etc', '/tmp/many/deep/link'),
      ...names.map((name) => files.write(Buffer.from(`/tmp/many/${name}`, 'latin1'), Buffer.from(name))),
    ]);
    const listed = (await collect(files.list('/tmp/many'))).map(({ name }) => name.toString('latin1'));
    expect(listed.sort()).toEqual(['deep', ...names].sort());
    await expect(files.remove('/tmp/many')).rejects.toMatchObject({ code: 'ENOTEMPTY' });
    await files.remove('/tmp/many', { recursive: true });
    await expect(files.remove('/', { recursive: true })).rejects.toMatchObject({ code: 'EBUSY' });
    expect(await guest.sh('ls -d /tmp/many /etc/passwd')).toBe('/etc/passwd');
  });

  it('sets and reads what a file has besides its content', async () => {
    await using files = await agent.files();
    const device = { major: 1, minor: 3 };
    await files.mknod('/tmp/node', { type: 'character-device', mode: 0o600, device });
    await files.link('/tmp/node', '/tmp/other');
    await files.rename('/tmp/other', '/tmp/moved');
    await files.chown('/tmp/node', 70000, 5);
    await files.chmod('/tmp/node', 0o4751);
    await files.utimes('/tmp/node', -1_500_000_001n);
    await files.setXattr('/tmp/node', 'trusted.a', Buffer.from([0, 255]));
    const expected = { type: 'character-device', mode: 0o4751, uid: 70000, gid: 5, linkCount: 2, device };
    expect(await files.stat('/tmp/moved')).toMatchObject({ ...expected, modifiedNs: -1_500_000_001n });
    expect((await files.xattrs('/tmp/moved')).get('trusted.a')).toEqual(Buffer.from([0, 255]));
    expect(String((await files.lstat('/bin/sh')).linkTarget)).toBe('/bin/busybox');
  });

  it('watches a tree, also directories that are made or moved later', async () => {
    await guest.sh('mkdir -p /tmp/w/old');
    const changes = (await agent.watch('/tmp/w', { recursive: true })).changes();
    const until = async (wanted: string) => {
      for (;;) {
        const { value } = await changes.next();
        if (`${value?.kind} ${value?.path}` === wanted) return value;
      }
    };
    await guest.sh('cd /tmp/w; mkdir -p a/b; touch a/b/c; mv old new');
    await until('created a/b/c');
    await until('moved-to new');
    await guest.sh('echo > /tmp/w/new/x');
    expect(await until('modified new/x')).toBeDefined();
    await changes.return();
  });

  it('survives seeded garbage in every request about processes and files', async () => {
    const types = Object.values(REQUESTS).filter((type) => type >= REQUESTS.spawn && type !== REQUESTS.signal);
    for (let seed = 0; seed < 300; seed++) {
      const socket = (await guest.dial()).on('error', () => {});
      const payload = seededBytes(seed, seed % 41).map((byte) => (byte < 150 ? 0 : byte));
      const frame = Buffer.from([payload.length + 1, 0, 0, 0, types[seed % types.length]!, ...payload]);
      socket.end(seed % 7 === 0 ? seededBytes(seed, 9) : frame);
      await buffer(socket).catch(() => {});
    }
    expect(await guest.sh('echo alive')).toBe('alive');
  });

  it('leaks no descriptor or thread', async () => {
    await eventually(async () => {
      await using files = await agent.files();
      expect((await collect(files.list('/proc/1/fd'))).length).toBeLessThan(12);
      expect((await collect(files.list('/proc/1/task'))).length).toBeLessThan(10);
    });
  });
});
