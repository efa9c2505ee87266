// `npm run test:ublk` runs this in a guest, whose kernel has ublk and version 2 of control groups.
import { spawn } from 'node:child_process';
import { cpSync, mkdirSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { expect, it, onTestFinished, vi } from 'vitest';
import { log } from '../../core/index.js';
import { openNode } from '../../node/index.js';
import { Orchestrator } from '../../runtime/index.js';
import { openControlGroups } from '../../runtime/machine/control-groups.js';
import { keptPath } from '../support/conda.js';
import { describeControlGroups } from './control-groups.js';
import { childrenOf, sh, testHomes } from './test-template.js';
import { describeTransport } from './transport-contract.js';

const ROOT_GROUP = '/sys/fs/cgroup';

describeTransport('fuse');
describeTransport('ublk');
describeControlGroups();

it('takes the control group of a service only when nothing else runs in it', async () => {
  const service = `${ROOT_GROUP}/service`;
  writeFileSync(`${ROOT_GROUP}/cgroup.subtree_control`, '+cpu +memory +pids');
  mkdirSync(service);
  const stranger = spawn('sh', ['-c', 'sleep 600 & echo $!; wait']);
  const strangerPid = await new Promise<number>((resolve) =>
    stranger.stdout.once('data', (pid) => resolve(Number(pid))),
  );
  for (const pid of [strangerPid, process.pid]) writeFileSync(`${service}/cgroup.procs`, String(pid));
  onTestFinished(() => writeFileSync(`${ROOT_GROUP}/cgroup.procs`, String(process.pid)));
  const warn = vi.spyOn(log, 'warn').mockImplementation(() => {});
  onTestFinished(() => warn.mockRestore());
  await openControlGroups()[Symbol.asyncDispose]();

  process.kill(strangerPid);
  await expect.poll(() => stranger.exitCode).not.toBeNull();
  await using _groups = openControlGroups();
  expect(warn.mock.calls).toEqual([[expect.stringContaining('other programs run in')]]);
  expect(readFileSync('/proc/self/cgroup', 'latin1')).toBe('0::/service/snapyard-daemon\n');
  expect(readFileSync(`${service}/cgroup.subtree_control`, 'latin1')).toBe('cpu memory pids\n');
});

it('restores, takes over, forks and pauses a sandbox whose disk is a ublk device', {
  timeout: 1_500_000,
}, async () => {
  const homes = await testHomes({ SNAPYARD_TRANSPORT: 'ublk' });
  onTestFinished(homes.remove);
  const settings = homes.newSettings({ warmPool: 0 });
  cpSync(keptPath('ublk-repository'), homes.variables.SNAPYARD_REPO, { recursive: true });
  const devices = () => readdirSync('/dev').filter((name) => name.startsWith('ublkb'));
  {
    await using node = await Orchestrator.open(await openNode(settings));
    const { id } = await node.create({ template: 'base', ttlMs: 3_600_000 });
    expect(devices()).toHaveLength(1);
    await sh(node.reach(id), 'echo before >/note; sync');
    const [server] = childrenOf(process.pid).filter((pid) =>
      readFileSync(`/proc/${pid}/cmdline`, 'utf8').includes('mount.process'),
    );
    process.kill(server, 'SIGKILL');
    await sh(node.reach(id), 'echo after >>/note; sync');
    const [forked] = await node.fork(id, {});
    const child = 'sandbox' in forked ? forked.sandbox.id : expect.unreachable(forked.error.message);
    await node.pause(id, { memory: false });
    await node.resume(id);
    for (const each of [child, id]) {
      expect(await sh(node.reach(each), 'echo 3 >/proc/sys/vm/drop_caches; cat /note')).toBe('before\nafter');
      await node.remove(each);
    }
  }
  expect(devices()).toEqual([]);
});
