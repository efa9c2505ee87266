import { type Settings, unavailable } from '../../core/index.js';
import { openNode } from '../../node/index.js';
import { Orchestrator } from '../../runtime/index.js';
import { heading, say, seconds } from './narration.js';

const CHILDREN = 3;
const SET_UP = 'echo parent >/dev/shm/note; sleep 600 >/dev/null 2>&1 & echo $! >/dev/shm/pid';
const REPORT = `kill -0 $(cat /dev/shm/pid) && echo "process $(cat /dev/shm/pid) lives," \
  "note: $(echo $(cat /dev/shm/note))," "random:$(head -c 4 /dev/urandom | od -An -tx4)"`;

export async function forkSandbox(settings: Settings, template: string, signal: AbortSignal): Promise<void> {
  heading(`Start a process in a sandbox, and fork the sandbox into ${CHILDREN}`);
  await using storage = await openNode({ ...settings, warmPool: 0 });
  await using node = await Orchestrator.open(storage, {}, signal);
  async function sh(id: string, script: string): Promise<string> {
    const machine = await node.reach(id, signal);
    const { status, stdout, stderr } = await machine.run({ argv: ['sh', '-c', script] }, signal);
    if (status === 0) return stdout.trim();
    throw unavailable('demo-failed', `A command failed in the guest: ${stderr.trim()}`, 'Use an image with coreutils.');
  }

  const { id: parent } = await node.create({ template }, signal);
  await sh(parent, SET_UP);
  const forkedAtMs = performance.now();
  const children = (await node.fork(parent, { count: CHILDREN }, signal)).map((result) => {
    if ('error' in result) throw result.error;
    return result.sandbox.id;
  });
  say(`forked in ${seconds(performance.now() - forkedAtMs)}; each child now adds its number to the parent's note`);
  await Promise.all(children.map((id, index) => sh(id, `echo ${index + 1} >>/dev/shm/note`)));
  for (const [index, id] of children.entries()) say(`child ${index + 1}: ${await sh(id, REPORT)}`);
  say(`parent:  ${await sh(parent, REPORT)}`);

  heading('Pause the parent, which ends its VM, and resume it');
  const pausedAtMs = performance.now();
  await node.pause(parent, {}, signal);
  const resumedAtMs = performance.now();
  await node.resume(parent, {}, signal);
  say(`paused in ${seconds(resumedAtMs - pausedAtMs)}, resumed in ${seconds(performance.now() - resumedAtMs)}`);
  say(`parent:  ${await sh(parent, REPORT)}`);
  await Promise.all([parent, ...children].map((id) => node.remove(id)));
}
