import { execFileSync } from 'node:child_process';
import { once } from 'node:events';
import { readdirSync, writeFileSync } from 'node:fs';
import { readFile, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { setTimeout as delay } from 'node:timers/promises';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { collect } from '../../core/index.js';
import { PosixBackend } from '../../repository/index.js';
import { childrenOf } from '../runtime/test-template.js';
import { startDaemon } from '../server/daemon.js';
import { commandLine } from '../support/cli.js';
import { freezableFolder } from '../support/freezable-folder.js';
import { hasPrograms, hasRoot } from '../support/requirements.js';
import { scratchDir } from '../support/scratch.js';

const text = (value: string) => Buffer.from(value);
const run = (program: string, ...args: string[]) => execFileSync(program, args, { timeout: 30_000 });

describe.runIf(hasRoot() && hasPrograms('fsfreeze', 'mkfs.ext4'))('a frozen folder', () => {
  test('leaves threads to other work, fails as an outage, and keeps no write that was given up', async () => {
    vi.useFakeTimers({ toFake: ['setInterval', 'clearInterval'] });
    onTestFinished(() => void vi.useRealTimers());
    const folder = freezableFolder();
    const backend = new PosixBackend(folder.path);
    await backend.put('kept', text('old'));
    const version = await backend.replaceCell('a.cell', text('old'), undefined);

    await folder.freeze();
    const writes = Promise.allSettled([
      backend.replaceCell('a.cell', text('late'), version),
      backend.put('kept', text('late')),
      backend.create('created', text('late')),
      backend.nowMs(),
      ...Array.from({ length: 50 }, (_, index) => backend.put(`more/${index}`, text('late'))),
      backend.delete(['kept', 'a.cell']),
    ]);
    await delay(200);
    const elsewhere = join(scratchDir(), 'file');
    const otherWork = writeFile(elsewhere, 'done').then(() => readFile(elsewhere, 'utf8'));
    expect(await Promise.race([otherWork, delay(20_000, 'starved', { ref: false })])).toBe('done');
    expect(await backend.get('kept')).toEqual(text('old'));

    const leaving = new AbortController();
    const left = backend.put('left', text('late'), { signal: leaving.signal });
    leaving.abort();
    vi.advanceTimersByTime(2000);
    await expect(left).rejects.toMatchObject({ name: 'AbortError' });

    vi.advanceTimersByTime(30_000);
    for (const write of await writes) {
      expect(write).toMatchObject({ reason: { kind: 'unavailable', code: 'folder-stalled' } });
    }

    await folder.thaw();
    await backend.put('after', text('new'));
    await expect.poll(() => readdirSync(join(folder.path, '.staging')), { timeout: 20_000 }).toEqual([]);
    expect((await collect(backend.list(''))).map(({ key }) => key).sort()).toEqual(['a.cell', 'after', 'kept']);
    expect(await backend.get('kept')).toEqual(text('old'));
    expect(await backend.getCell('a.cell')).toMatchObject({ bytes: text('old'), version });
    expect(await backend.replaceCell('a.cell', text('new'), version)).toBeDefined();
  });

  test('does not keep the daemon from ending', async () => {
    const folder = freezableFolder();
    const daemon = await startDaemon(scratchDir(), { SNAPYARD_REPO: folder.path });
    await folder.freeze();
    // It gives up its claim to the node id as it stops, which is a write.
    expect(await Promise.race([daemon.stop(), delay(60_000, 'stuck', { ref: false })])).toBe(0);
  });

  test("has the daemon's writer started again when that is killed", async () => {
    const home = scratchDir();
    await using daemon = await startDaemon(home);
    const writers = () =>
      childrenOf(daemon.pid).filter((pid) => `${run('cat', `/proc/${pid}/cmdline`)}`.includes('folder-writer'));
    const [first] = writers();
    process.kill(first!, 'SIGKILL');
    await expect.poll(() => childrenOf(daemon.pid), { timeout: 20_000 }).not.toContain(first);
    const claims = () => readdirSync(join(home, 'repository/nodes'), { recursive: true }).sort();
    const before = claims();
    expect(await daemon.stop()).toBe(0);
    expect(claims()).not.toEqual(before);
  });
});

// Opening a pipe that has no writer waits as a call to a hard NFS mount does: until it is answered or the process ends.
test.runIf(hasPrograms('mkfifo'))('Ctrl-C ends a command whose read of the folder is never answered', async () => {
  const home = scratchDir();
  const { start, ok } = commandLine(home);
  writeFileSync(join(home, 'disk'), 'data');
  await ok('import', '--name', 'a', '--disk-file', join(home, 'disk'));
  const config = join(home, 'repository/config');
  run('rm', config);
  run('mkfifo', config);
  const command = start('ls');
  onTestFinished(() => void command.kill('SIGKILL'));
  const threads = `/proc/${command.pid}/task`;
  const waits = () => Promise.all(readdirSync(threads).map((id) => readFile(`${threads}/${id}/wchan`, 'utf8')));
  await expect.poll(async () => (await waits()).join(), { timeout: 30_000 }).toMatch(/wait_for_partner|fifo_open/);
  command.kill('SIGINT');
  expect(await Promise.race([once(command, 'close'), delay(30_000, 'stuck', { ref: false })])).toEqual([130, null]);
});
