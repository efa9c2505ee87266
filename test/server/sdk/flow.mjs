// A user's program, on the JavaScript SDK that is named: node flow.mjs PACKAGE CONTEXT_DIR
import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';

const [sdk, context] = process.argv.slice(2);
assert(!/^\S+\t00000000\t/m.test(readFileSync('/proc/self/net/route', 'utf8')), 'There is a route out.');
assert(process.env.E2B_API_URL && process.env.E2B_SANDBOX_URL);
const { Sandbox, Template } = await import(sdk);
const name = `js-${sdk.replace('.', '-')}`;
const output = async (sandbox, command) => (await sandbox.commands.run(command)).stdout.trim();

const metadata = { 'made by': `${name}&%` };
const sandbox = await Sandbox.create({ metadata, envs: { WHO: 'world' } });
assert.equal(await output(sandbox, 'echo hello $WHO'), 'hello world');
await assert.rejects(sandbox.commands.run('exit 3'), { exitCode: 3 });

await sandbox.files.write('/tmp/notes/a.txt', 'first');
assert.equal(await sandbox.files.read('/tmp/notes/a.txt'), 'first');
assert.equal((await sandbox.files.list('/tmp/notes'))[0].name, 'a.txt');

const screen = [];
const terminal = await sandbox.pty.create({ cols: 100, rows: 30, onData: (data) => void screen.push(data) });
await sandbox.pty.sendInput(terminal.pid, Buffer.from('stty size; exit\n'));
await terminal.wait();
assert.match(Buffer.concat(screen).toString(), /30 100/);

await sandbox.setTimeout(600_000);
const info = await sandbox.getInfo();
assert.deepEqual([info.name, info.state, info.metadata], ['base', 'running', metadata]);
assert(info.endAt - Date.now() > 400_000);
assert((await sandbox.getMetrics())[0].memTotal > 0);
await sandbox.updateNetwork({ denyOut: ['192.0.2.0/24'] });
assert.deepEqual((await sandbox.getInfo()).network.denyOut, ['192.0.2.0/24']);

const sleeper = await sandbox.commands.run('sleep 1000', { background: true, timeoutMs: 0 });
await sleeper.disconnect();
assert.deepEqual([await sandbox.pause(), await sandbox.pause(), await sandbox.isRunning()], [true, false, false]);
const [paused, ...others] = await Sandbox.list({ query: { metadata, state: ['paused'] } }).nextItems();
assert.deepEqual([paused.sandboxId, others], [sandbox.sandboxId, []]);
const resumed = await Sandbox.connect(sandbox.sandboxId);
assert((await resumed.commands.list()).some(({ pid }) => pid === sleeper.pid));

const [child] = await resumed.fork();
assert.equal(await output(child, 'cat /tmp/notes/a.txt; echo second > /tmp/notes/a.txt'), 'first');
assert.equal(await resumed.files.read('/tmp/notes/a.txt'), 'first');
const { snapshotId } = await child.createSnapshot();
assert.equal((await child.listSnapshots().nextItems())[0].snapshotId, snapshotId);
const restored = await Sandbox.create(snapshotId);
assert.equal(await output(restored, 'cat /tmp/notes/a.txt'), 'second');
assert.deepEqual([await Sandbox.deleteSnapshot(snapshotId), await Sandbox.deleteSnapshot(snapshotId)], [true, false]);
for (const each of [sandbox, child, restored]) await each.kill();
assert.equal(await Sandbox.kill(sandbox.sandboxId), false);
await assert.rejects(Sandbox.connect(sandbox.sandboxId), { name: /NotFound/ });

// Every flow builds the same, so all but the first take each step from the cache.
const template = Template({ fileContextPath: context })
  .fromTemplate('base')
  .setUser('user')
  .setEnvs({ WORD: "it's built" })
  .copy('app/**/*.txt', '/home/user/app')
  .runCmd('echo $WORD > ~/app/run.txt')
  .setStartCmd('echo $WORD > /tmp/started; sleep 1000', 'test -s /tmp/started');
const logs = [];
const onBuildLogs = ({ message }) => logs.push(message);
const built = await Template.build(template, name, {
  cpuCount: 1,
  memoryMB: 192,
  tags: ['default', 'v1'],
  onBuildLogs,
});
assert.match(logs.join('\n'), /COPY app/);
await Template.assignTags(`${name}:v1`, 'stable');
await Template.removeTags(name, 'v1');
assert.deepEqual(
  (await Template.getTags(built.templateId)).map(({ tag }) => tag),
  ['default', 'stable'],
);
assert.deepEqual([await Template.exists(name), await Template.exists(`${name}:v1`)], [true, false]);
const fresh = await Sandbox.create(`${name}:stable`);
const seen = await output(fresh, 'whoami; cat app/copied.txt app/run.txt /tmp/started; echo "[$WORD]"');
assert.equal(seen, "user\ncopied\nit's built\nit's built\n[]");
await fresh.kill();
console.log('passed');
