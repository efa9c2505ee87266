import { request } from 'node:http';
import { Sandbox } from 'e2b';
import { afterAll, beforeAll, describe, expect, it, vi } from 'vitest';
import { encodeEnvelope, readEnvelopes } from '../../client/wire/envelopes.js';
import { collect, MiB } from '../../core/index.js';
import { connectAgent } from '../../runtime/index.js';
import { ENVD_VERSION } from '../../server/traffic/envd/envd.js';
import { type ContainedAgent, canContainAgent, startContainedAgent } from '../agent/contained-agent.js';
import { enterOwnHost } from '../runtime/own-host.js';
import { seededBytes } from '../support/scratch.js';
import { ACCESS_TOKEN, SANDBOX_ID, startTrafficFront, type TrafficFront } from './traffic-front.js';

describe.runIf(canContainAgent())('envd', () => {
  let guest: ContainedAgent;
  let front: TrafficFront;
  let sandbox: Sandbox;
  const eventually = (check: () => unknown) => vi.waitFor(check, { timeout: 30_000 });

  /** The constructor skips the control plane, which is not under test here. */
  function sdkFor(sandboxId: string, envdAccessToken = ACCESS_TOKEN): Sandbox {
    const addresses = { apiUrl: front.url, sandboxUrl: front.url, domain: 'localhost', apiKey: 'e2b_00' };
    return Reflect.construct(Sandbox, [{ ...addresses, sandboxId, envdAccessToken, envdVersion: ENVD_VERSION }]);
  }

  function post(path: string, body: string | Buffer, type: string, headers = {}) {
    return fetch(front.url + path, {
      method: 'POST',
      body,
      headers: { ...front.headers, 'content-type': type, ...headers },
    });
  }

  async function rpc(method: string, message: object, headers = {}) {
    return (await post(`/${method}`, JSON.stringify(message), 'application/json', headers)).json();
  }

  async function stream(method: string, messages: object[], headers = {}) {
    const body = Buffer.concat(messages.map((message) => encodeEnvelope(0, message)));
    const response = await post(`/${method}`, body, 'application/connect+json', headers);
    const whole = Buffer.from(await response.arrayBuffer());
    const envelopes = await collect(
      readEnvelopes(
        (async function* () {
          yield whole;
        })(),
      ),
    );
    return envelopes.map((envelope) => JSON.parse(String(envelope.body)));
  }

  beforeAll(async () => {
    enterOwnHost();
    guest = await startContainedAgent();
    front = await startTrafficFront({
      agent: guest.agent,
      defaults: { user: 'user', env: { A: 'sandbox', B: 'sandbox' } },
    });
    sandbox = sdkFor(SANDBOX_ID);
  });
  afterAll(async () => {
    front?.stop();
    await guest?.stop();
  });

  it("runs the SDK's commands without bash, as the default user, at home, with merged variables", async () => {
    const { stdout } = await sandbox.commands.run('echo $USER $PWD $A $B', { envs: { B: 'own' } });
    expect(stdout).toBe('user /home/user sandbox own\n');
    expect((await sandbox.commands.run('echo $USER $PWD', { user: 'root', cwd: '~' })).stdout).toBe('root /root\n');
    await expect(sandbox.commands.run('echo no >&2; exit 3')).rejects.toMatchObject({ exitCode: 3, stderr: 'no\n' });
    await expect(sandbox.commands.run('true', { cwd: '/none' })).rejects.toMatchObject({
      name: 'InvalidArgumentError',
    });
    await expect(sandbox.commands.run('true', { user: 'none' })).rejects.toMatchObject({ name: 'AuthenticationError' });
  });

  it('lists, reconnects to, feeds and kills background commands', async () => {
    const cat = await sandbox.commands.run('cat', { background: true, stdin: true, envs: { C: 'd' } });
    await cat.disconnect();
    const listed = { pid: cat.pid, cmd: '/bin/bash', args: ['-l', '-c', 'cat'], envs: { C: 'd' } };
    expect(await sandbox.commands.list()).toEqual([listed]);
    const again = await sandbox.commands.connect(cat.pid);
    await sandbox.commands.sendStdin(cat.pid, 'héllo');
    await stream('process.Process/StreamInput', [
      { start: { process: { pid: cat.pid } } },
      { keepalive: {} },
      { data: { input: { stdin: 'IQ==' } } },
    ]);
    await sandbox.commands.closeStdin(cat.pid);
    expect((await again.wait()).stdout).toBe('héllo!');

    const sleeper = await sandbox.commands.run('sleep 99 | cat', { background: true });
    expect(await sleeper.kill()).toBe(true);
    await expect(sleeper.wait()).rejects.toMatchObject({ exitCode: -1, error: 'signal: killed' });
    expect(await sandbox.commands.kill(99999)).toBe(false);
  });

  it('kills a command at its timeout, and pings during silence', async () => {
    const headers = { 'connect-timeout-ms': '2500', 'keepalive-ping-interval': '1' };
    const events = await stream('process.Process/Start', [{ process: { cmd: 'sleep', args: ['99'] } }], headers);
    expect(events).toContainEqual({ event: { keepalive: {} } });
    expect([events[0].event.start.pid > 1, events.at(-1).error.code]).toEqual([true, 'deadline_exceeded']);
    await eventually(async () => expect(await sandbox.commands.list()).toEqual([]));
  });

  it('gives a terminal', async () => {
    let text = '';
    const terminal = await sandbox.pty.create({
      cols: 80,
      rows: 24,
      onData: (data) => {
        text += Buffer.from(data);
      },
    });
    await sandbox.pty.resize(terminal.pid, { cols: 100, rows: 30 });
    await sandbox.pty.sendInput(terminal.pid, Buffer.from('stty size; exit\n'));
    await terminal.wait();
    expect(text).toContain('30 100');
  });

  it('writes, reads, lists, moves and removes files', async () => {
    const odd = 'tree/sub/"é" %41\\n.txt';
    const written = await sandbox.files.write([
      { path: odd, data: 'one' },
      { path: '~/tree/empty', data: '' },
    ]);
    expect(written.map(({ path }) => path)).toEqual([`/home/user/${odd}`, '/home/user/tree/empty']);
    expect([await sandbox.files.read(odd), await sandbox.files.read('tree/empty')]).toEqual(['one', '']);
    await guest.sh('ln -s sub /home/user/tree/link');
    expect(await sandbox.files.list('tree', { depth: 2 })).toMatchObject([
      { name: 'empty', type: 'file', mode: 0o644, permissions: '-rw-r--r--', owner: 'user', group: 'user', size: 0 },
      { name: 'link', type: 'dir', symlinkTarget: '/home/user/tree/sub', owner: 'root' },
      { name: 'sub', type: 'dir', permissions: 'drwxr-xr-x' },
      { path: `/home/user/${odd}`, size: 3 },
    ]);
    expect([await sandbox.files.makeDir('/new/dir'), await sandbox.files.makeDir('/new/dir')]).toEqual([true, false]);
    expect(await sandbox.files.rename('tree', 'moved/here')).toMatchObject({ path: '/home/user/moved/here' });
    await expect(sandbox.files.read('moved')).rejects.toMatchObject({ name: 'InvalidArgumentError' });
    await sandbox.files.remove('moved');
    await sandbox.files.remove('moved');
    expect(await sandbox.files.exists('moved')).toBe(false);
    await expect(sandbox.files.read('moved')).rejects.toMatchObject({ name: 'FileNotFoundError' });
  });

  it.each([{}, { useOctetStream: true }, { gzip: true }])(
    'streams a large file with %j, and ranges of it',
    async (options) => {
      const bytes = seededBytes('large', 3 * MiB + 5);
      await sandbox.files.write('/tmp/large', new Blob([bytes]), options);
      expect(bytes.equals(await sandbox.files.read('/tmp/large', { format: 'bytes' }))).toBe(true);
      const part = await fetch(`${front.url}/files?path=/tmp/large`, {
        headers: { ...front.headers, range: 'bytes=70000-70009' },
      });
      expect([part.status, Buffer.from(await part.arrayBuffer())]).toEqual([206, bytes.subarray(70000, 70010)]);
    },
  );

  it('takes hundreds of files in one request, and says when the disk is full', async () => {
    const many = Array.from({ length: 300 }, (_, index) => ({
      path: `/tmp/many/${index}`,
      data: 'x'.repeat(index * 7),
    }));
    expect(await sandbox.files.write(many)).toHaveLength(300);
    expect(await guest.sh('cat /tmp/many/* | wc -c; mkdir /small; mount -t tmpfs -o size=64k small /small')).toBe(
      '313950',
    );
    await expect(sandbox.files.write('/small/a', new Blob([Buffer.alloc(4 * MiB)]))).rejects.toMatchObject({
      name: 'NotEnoughSpaceError',
    });
  });

  it('watches as a stream, and by polling across a pause', async () => {
    const events: object[] = [];
    await sandbox.files.makeDir('/w/sub');
    const watch = await sandbox.files.watchDir('/w', (event) => void events.push(event), {
      recursive: true,
      includeEntry: true,
    });
    await sandbox.files.write('/w/sub/a', 'a');
    const entry = expect.objectContaining({ path: '/w/sub/a' });
    await eventually(() => expect(events).toContainEqual({ name: 'sub/a', type: 'write', entry }));
    await watch.stop();
    await expect(sandbox.files.watchDir('/none', () => {})).rejects.toMatchObject({ name: 'FileNotFoundError' });

    const beforePause = await connectAgent(guest.dial);
    front.sandbox.running = { ...front.sandbox.running, agent: beforePause };
    const id = await rpc('filesystem.Filesystem/CreateWatcher', { path: '/w' });
    beforePause.close();
    front.sandbox.running = { ...front.sandbox.running, agent: guest.agent };
    const poll = () => rpc('filesystem.Filesystem/GetWatcherEvents', id);
    expect(await poll()).toEqual({ events: [] });
    await guest.sh('mkdir /w/b');
    await eventually(async () => expect(await poll()).toEqual({ events: [{ name: 'b', type: 'EVENT_TYPE_CREATE' }] }));
    await rpc('filesystem.Filesystem/RemoveWatcher', id);
    expect(await poll()).toMatchObject({ code: 'not_found' });
  });

  it('serves signed URLs that name no sandbox, for their one file and operation until they expire', async () => {
    const form = new FormData();
    form.append('file', new Blob(['signed']), 'ignored');
    expect((await fetch(await sandbox.uploadUrl('/tmp/s'), { method: 'POST', body: form })).status).toBe(200);
    const url = await sandbox.downloadUrl('/tmp/s', { useSignatureExpiration: 100 });
    expect(await (await fetch(url)).text()).toBe('signed');
    const refused = [
      fetch(url, { method: 'POST', body: form }),
      fetch(url.replace('%2Fs', '%2Ft')),
      fetch(`${url}&username=root`),
      fetch(await sandbox.downloadUrl('/tmp/s', { useSignatureExpiration: -100 })),
    ];
    expect((await Promise.all(refused)).map(({ status }) => status)).toEqual([401, 401, 401, 401]);
  });

  it('refuses a wrong token before it wakes anything, and answers 502 for a sandbox that does not run', async () => {
    front.sandboxes.set('paused', { isRunning: false, accessToken: 'its-own' });
    await expect(sdkFor('paused').commands.run('true')).rejects.toMatchObject({ name: 'AuthenticationError' });
    await expect(sdkFor('paused').files.exists('/')).rejects.toMatchObject({ name: 'AuthenticationError' });
    await expect(sdkFor('paused').files.read('/x')).rejects.toMatchObject({ name: 'AuthenticationError' });
    expect(await Promise.all([sandbox, sdkFor('paused'), sdkFor('gone')].map((one) => one.isRunning()))).toEqual([
      true,
      false,
      false,
    ]);
    expect(front.reached).not.toContain('paused');
    await expect(sdkFor('paused', 'its-own').commands.run('true')).rejects.toMatchObject({
      name: 'SandboxNotFoundError',
    });
    expect((await fetch(`${front.url}/health`)).status).toBe(418);
  });

  it('tells the SDK that the sandbox ended under a running command', async () => {
    const agent = await connectAgent(guest.dial);
    front.sandboxes.set('ending', { isRunning: true, running: { agent, defaults: {} } });
    const command = await sdkFor('ending').commands.run('sleep 99', { background: true });
    front.sandboxes.delete('ending');
    agent.close();
    await expect(command.wait()).rejects.toMatchObject({ name: 'TimeoutError' });
    await guest.agent.process(command.pid).kill();
  });

  it.each(['multipart/form-data; boundary=b', 'application/octet-stream'])(
    "closes the guest's file when a client gives up on %s",
    async (type) => {
      const isOpen = async () => (await guest.sh('ls -l /proc/1/fd', 'root')).includes('/tmp/abandoned');
      const headers = { ...front.headers, 'content-type': type };
      const upload = request(`${front.url}/files?path=/tmp/abandoned`, { method: 'POST', headers }).on(
        'error',
        () => {},
      );
      upload.write(`--b\r\nContent-Disposition: form-data; name="file"\r\n\r\n${'x'.repeat(1000)}`);
      await eventually(async () => expect(await isOpen()).toBe(true));
      upload.destroy();
      await eventually(async () => expect(await isOpen()).toBe(false));
    },
  );

  it('answers malformed requests with a 4xx', async () => {
    const multipart = 'multipart/form-data; boundary=b';
    const head = '--b\r\nContent-Disposition: form-data; name="file"; filename="/tmp/cut"\r\n\r\n';
    const responses = await Promise.all([
      post('/files', `${head}cut off`, multipart),
      post('/files', 'nothing', multipart),
      post('/files', 'x', 'multipart/form-data'),
      post('/files', 'x', 'application/octet-stream'),
      post('/files?path=/tmp/a%00b', 'x', 'application/octet-stream'),
      post('/files?path=/tmp/z', 'not gzip', 'application/octet-stream', { 'content-encoding': 'gzip' }),
      post('/filesystem.Filesystem/Stat', '{"path":', 'application/json'),
      post('/filesystem.Filesystem/Remove', '{}', 'application/json'),
      post('/process.Process/SendSignal', '{"process":{"pid":-1},"signal":9}', 'application/json'),
      post('/process.Process/SendInput', '{"process":{"pid":2},"input":{"stdin":"echo hi"}}', 'application/json'),
      post('/process.Process/SendInput', '{"process":{"pid":2},"input":{"pty":"IQ==IQ=="}}', 'application/json'),
      post('/process.Process/Update', '{"process":{"pid":2},"pty":{"size":{"cols":70000}}}', 'application/json'),
    ]);
    expect(responses.map(({ status }) => status)).toEqual(responses.map(() => 400));
  });
});
