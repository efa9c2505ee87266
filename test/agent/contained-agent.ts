import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, readdirSync, readFileSync, rmSync } from 'node:fs';
import { connect } from 'node:net';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { findProgram, packagePath } from '../../core/index.js';
import { compileGuestProgram } from '../../runtime/compiled-program.js';
import { type Agent, connectAgent } from '../../runtime/index.js';
import { hasPrograms, hasRoot } from '../support/requirements.js';

export const canContainAgent = () => hasRoot() && hasPrograms('cc', 'unshare', 'busybox', 'ip');

/** Gives a guest the users `root` and `user`, and /tmp. */
export async function addUsers(agent: Agent) {
  await using files = await agent.files();
  const passwd = 'root:x:0:0::/root:/bin/sh\nuser:x:1000:1000::/home/user:/bin/sh\n';
  await files.write('/etc/passwd', Buffer.from(passwd), { parents: true });
  await files.write('/etc/group', Buffer.from('root:x:0:\nuser:x:1000:\nstaff:x:50:other,user\n'));
  await files.mkdir('/tmp', { mode: 0o1777 });
  await files.mkdir('/root', { mode: 0o700 });
  await files.mkdir('/home/user', { parents: true });
  await files.chown('/home/user', 1000, 1000);
}

/** The real agent with BusyBox, without a VM. It shares the caller's network namespace. */
export async function startContainedAgent() {
  const folder = mkdtempSync(join(tmpdir(), 'snapyard-test-'));
  const sourceDir = packagePath('runtime/agent/guest');
  const sources = readdirSync(sourceDir).filter((name) => /^(?!boot\.c|network\.c).*\.c$/.test(name));
  const paths = [...sources.map((name) => join(sourceDir, name)), packagePath('test/agent/contained.c')];
  await compileGuestProgram(paths, join(folder, 'agent'));
  const namespaces = ['--pid', '--mount', '--uts', '--ipc', '--kill-child'];
  const child = spawn('unshare', [...namespaces, './agent'], {
    cwd: folder,
    stdio: 'inherit',
    timeout: 600_000,
    killSignal: 'SIGKILL',
  });
  const exited = once(child, 'exit');
  const dial = async () => {
    const socket = connect(join(folder, 'socket'));
    await once(socket, 'connect');
    return socket;
  };
  const agent = await connectAgent(dial, { timeoutMs: 60_000 });
  await using files = await agent.files();
  await files.write('/bin/busybox', readFileSync(findProgram('busybox')!), { mode: 0o755, parents: true });
  await agent.run({ argv: ['/bin/busybox', '--install', '-s', '/bin'] });
  await addUsers(agent);
  return {
    agent,
    dial,
    sh: async (script: string, user?: string) => (await agent.run({ argv: ['sh', '-c', script], user })).stdout.trim(),
    async stop() {
      agent.close();
      child.kill('SIGKILL');
      await exited;
      rmSync(folder, { recursive: true, force: true });
    },
  };
}

export type ContainedAgent = Awaited<ReturnType<typeof startContainedAgent>>;
