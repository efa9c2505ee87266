import { fork } from 'node:child_process';
import { createHash, randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as delay } from 'node:timers/promises';
import { afterAll, beforeAll, describe, expect, it, onTestFinished, vi } from 'vitest';
import { collect, errorCode, MiB, packagePath, type Settings } from '../../core/index.js';
import { openNode } from '../../node/index.js';
import { listSandboxIds } from '../../repository/index.js';
import { Orchestrator } from '../../runtime/index.js';
import { NodeFolder } from '../../runtime/sandbox/node-folder.js';
import { commandLine } from '../support/cli.js';
import { FaultProxy } from '../support/fault-proxy.js';
import { hasMinio, type S3Server, startMinio } from '../support/minio.js';
import { hasPrograms, hasRoot } from '../support/requirements.js';
import { VM_PROGRAMS } from './guest-bench.js';
import { enterOwnHost } from './own-host.js';
import { buildTestTemplate, childrenOf, isAlive, mountsUnder, sh, testHomes } from './test-template.js';

const BLOB = randomBytes(4 * MiB);

const storedIds = (node: Orchestrator) => collect(listSandboxIds(node.repository));

async function startDoomedNode(settings: Settings) {
  const child = fork(packagePath('test/runtime/doomed-node.ts'), [JSON.stringify(settings)], {
    execArgv: ['--import', 'tsx'],
  });
  onTestFinished(() => void child.kill('SIGKILL'));
  const exited = once(child, 'exit');
  const reply = async () =>
    (await Promise.race([once(child, 'message'), exited.then(() => expect.fail('The node died.'))]))[0].value;
  await reply();
  return { child, exited, ask: (...call: unknown[]) => child.send(call) && reply() };
}

describe.runIf(hasRoot() && hasPrograms(...VM_PROGRAMS) && hasMinio())('a node on S3', () => {
  let server: S3Server;
  let proxy: FaultProxy;
  let homes: Awaited<ReturnType<typeof testHomes>>;
  let settings: Settings;
  const localFiles = (kind: string) =>
    readdirSync(join(settings.stateDir, 'node'), { recursive: true, encoding: 'utf8' }).filter((path) =>
      path.includes(`/${kind}/`),
    );

  beforeAll(async () => {
    enterOwnHost();
    server = await startMinio();
    proxy = await FaultProxy.start(server.endpoint);
    Object.assign(process.env, server.environment(proxy.endpoint));
    homes = await testHomes({ ...server.environment(proxy.endpoint), SNAPYARD_REPO: server.newLocation() });
    settings = homes.newSettings({ warmPool: 0 });
    await buildTestTemplate(settings, {}, { blob: BLOB });
    // So that guests need nothing from the store while it is away.
    await commandLine(settings.dataDir, homes.variables).ok('pull', 'base');
  });

  afterAll(async () => {
    await proxy?.[Symbol.asyncDispose]();
    await server?.[Symbol.asyncDispose]();
    homes?.remove();
  });

  it('finishes its commits after SIGKILL in an outage, and tells what became of each sandbox', async () => {
    const { child, exited, ask } = await startDoomedNode(settings);
    const ids: Record<string, string> = {};
    for (const role of ['paused', 'running', 'rolled', 'removed']) {
      ids[role] = (await ask('create', { template: 'base', onLoss: role === 'rolled' ? 'roll-back' : 'report' })).id;
    }
    proxy.setOutage(true);
    await ask('sh', ids.paused, 'sleep 1000 >/dev/null 2>&1 & echo one >/note');
    for (const role of ['paused', 'running', 'rolled']) {
      await ask('pause', ids[role]);
      await ask('resume', ids[role]);
    }
    await ask('sh', ids.paused, 'echo two >>/note');
    await ask('sh', ids.rolled, 'echo undone >/note');
    expect((await ask('pause', ids.paused)).sandbox.checkpoint.state).toBe('captured');
    await ask('remove', ids.removed);

    // Its mount's process is killed too, as a supervisor would, which leaves a dead mount.
    const helpers = childrenOf(child.pid!);
    child.kill('SIGSTOP');
    process.kill(
      helpers.find((pid) => readFileSync(`/proc/${pid}/cmdline`, 'utf8').includes('mount.process'))!,
      'SIGKILL',
    );
    child.kill('SIGKILL');
    await exited;
    expect(mountsUnder(homes.folder)).toHaveLength(1);
    proxy.setOutage(false);

    {
      await using node = await Orchestrator.open(await openNode(settings));
      expect([helpers.filter(isAlive), mountsUnder(homes.folder).length]).toEqual([[], 1]);
      const found = Object.fromEntries(node.list().map(({ id, state, loss }) => [id, [state, loss !== undefined]]));
      expect(found).toEqual({
        [ids.paused]: ['paused', false],
        [ids.running]: ['lost', true],
        [ids.rolled]: ['paused', true],
      });
      await node.resume(ids.rolled);
      expect(await sh(node.reach(ids.rolled), 'cat /note 2>/dev/null; true')).toBe('');
    }
    expect([localFiles('captures'), localFiles('notes'), mountsUnder(homes.folder)]).toEqual([[], [], []]);

    await using other = await Orchestrator.open(await openNode(homes.newSettings({ warmPool: 0 })));
    expect(await storedIds(other)).toHaveLength(3);
    await other.resume(ids.paused);
    expect(await sh(other.reach(ids.paused), 'cat /note; pidof sleep >/dev/null')).toBe('one\ntwo');
    for (const id of await storedIds(other)) await other.remove(id);
  });

  it('gives up a pause, a drain and a removal that wait for the store or a hung VMM, and loses nothing', async () => {
    await using node = await Orchestrator.open(await openNode(homes.newSettings({ warmPool: 0, logLevel: 'silent' })));
    await using other = await Orchestrator.open(await openNode(settings));
    const [reading, atRest, hung] = await Promise.all(
      [node, node, other].map(async (on) => (await on.create({ template: 'base' })).id),
    );
    await node.pause(atRest, { wait: true });
    await sh(other.reach(hung), 'echo kept >/note');
    const { vmmPid } = await other.reach(hung);
    const reader = await (await node.reach(reading)).spawn({
      argv: ['sh', '-c', 'read go; md5sum /blob >/sum'],
      stdin: true,
    });
    process.kill(vmmPid, 'SIGSTOP');
    let isAsked = false;
    proxy.faultFor = ({ path }) => {
      isAsked ||= path.includes('/packs/');
      return 'fail';
    };
    const hasRead = reader.write(Buffer.from('go\n')).then(() => reader.wait());
    try {
      await vi.waitFor(() => expect(isAsked).toBe(true), 30_000);
      const outcomeOf = (call: Promise<unknown>) => call.then(() => 'done', errorCode);
      const removal = outcomeOf(node.remove(atRest));
      const pause = outcomeOf(other.pause(hung));
      await delay(1000);
      // Until the store has answered, nobody is told that it has gone.
      expect((await node.get(atRest)).state).toBe('paused');
      const outcomes = await Promise.all([outcomeOf(node.drain()), pause, removal]);
      expect(outcomes).toEqual(['vm-stalled', 'vm-stalled', 'store-unavailable']);
      expect([node.usage().running, other.usage().running]).toEqual([1, 1]);
    } finally {
      proxy.faultFor = () => undefined;
      process.kill(vmmPid, 'SIGCONT');
    }
    expect((await hasRead).status).toBe(0);
    await sh(other.reach(hung), 'echo later >>/note');
    await Promise.all([node.drain(), other.pause(hung)]);

    for (const id of [reading, hung]) await other.resume(id);
    expect(await sh(other.reach(reading), 'cat /sum')).toContain(createHash('md5').update(BLOB).digest('hex'));
    expect(await sh(other.reach(hung), 'cat /note')).toBe('kept\nlater');
    // A write that was under way may have removed the one at rest.
    for (const id of await storedIds(other)) await other.remove(id);
  });

  it('delays a commit through an outage and a stop, and offers the pause to others only then', async () => {
    const node = await Orchestrator.open(await openNode(settings), { stopWaitMs: 200 });
    onTestFinished(() => node[Symbol.asyncDispose]());
    const { id } = await node.create({ template: 'base' });
    await sh(node.reach(id), 'echo kept >/note');
    proxy.setOutage(true);
    using syncNote = vi.spyOn(NodeFolder.prototype, 'syncNote');
    await node.pause(id);
    await vi.waitFor(() => expect(syncNote).toHaveBeenCalledWith(id), 60_000);
    const waiting = node.pause(id, { wait: true });
    await using other = await Orchestrator.open(
      await openNode(homes.newSettings({ warmPool: 0, s3Endpoint: server.endpoint })),
    );
    await expect(other.resume(id)).rejects.toMatchObject({ code: 'sandbox-elsewhere' });
    proxy.setOutage(false);
    expect((await waiting).sandbox.checkpoint.state).toBe('committed');

    await node.resume(id);
    await sh(node.reach(id), 'echo again >>/note');
    proxy.setOutage(true);
    await node[Symbol.asyncDispose]();
    proxy.setOutage(false);
    await using restarted = await Orchestrator.open(await openNode({ ...settings, repo: `${settings.repo}/` }));
    await vi.waitFor(() => expect(restarted.usage()).toMatchObject({ paused: 1, pendingCommits: 0 }), 60_000);
    await other.resume(id);
    expect(await sh(other.reach(id), 'cat /note')).toBe('kept\nagain');
    await other.remove(id);
  });
});
