// The same reads with no guest, from a node that has nothing: through `snapyard mount`, and through the peers.
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import type { Touch } from '../cache/index.js';
import { PAGE_BYTES } from '../core/index.js';
import { type Finished, inSequence, runTimed } from './measure.js';
import { startMount } from './mounted.js';
import type { RemoteStore } from './remote-store.js';

/** Plain reads, one after the other, with the kernel's read-ahead on. */
const READER = `
import json, os, sys
files = {}
for touch in json.load(open(sys.argv[2])):
    part, length = touch['part'], touch['count'] * 4096
    if part not in files: files[part] = os.open(os.path.join(sys.argv[1], part), os.O_RDONLY)
    assert len(os.pread(files[part], length, touch['page'] * 4096)) == length`;

/** Node, like ours, so that both pay for its start. */
const PLAIN_DOWNLOAD = `
  const [folder, ...urls] = process.argv.slice(1);
  const save = (url, at) => new Promise((resolve) => require('node:http').get(url, (reply) => {
    if (reply.statusCode !== 200) process.exit(1);
    reply.pipe(require('node:fs').createWriteStream(folder + '/' + at)).on('close', resolve);
  }));
  for (let lane = 0; lane < 8; lane++) (async () => { while (urls.length) await save(urls.pop(), urls.length); })();`;

/** From the start of `snapyard mount` to the end of the last read. */
export async function replayMounted(store: RemoteStore, args: string[], touches: readonly Touch[]): Promise<Finished> {
  const directory = mkdtempSync(join(store.scratchDir, 'mount-'));
  const list = `${directory}.json`;
  writeFileSync(list, JSON.stringify(touches));
  const startedMs = performance.now();
  await using _mounted = await startMount([...args, directory], store.environment(store.newCacheDir()));
  await runTimed('python3', ['-c', READER, directory, list]);
  return { seconds: (performance.now() - startedMs) / 1000, stdout: '' };
}

/** Up to eight at a time. */
export function downloadPlainly(store: RemoteStore, urls: readonly string[]): Promise<Finished> {
  const folder = store.newCacheDir();
  return runTimed(process.execPath, ['-e', PLAIN_DOWNLOAD, folder, ...urls]).finally(() =>
    rmSync(folder, { recursive: true }),
  );
}

/** Stores the snapshot's parts as compressed qcow2 files, and gives what reads them through nbdkit. */
export async function prepareQcow2Replay(
  store: RemoteStore,
  name: string,
  touches: readonly Touch[],
): Promise<() => Promise<Finished>> {
  const { client, bucket } = store.server;
  const bucketUrl = await store.publish();
  const readers: Array<() => Promise<Finished>> = [];
  for (const part of new Set(touches.map((touch) => touch.part))) {
    const raw = join(store.scratchDir, `${name}-${part}`);
    const [image, script] = [`${raw}.qcow2`, `${raw}.reads`];
    await store.prepare(['export', name, `--${part}-file`, raw]);
    const format = ['-c', '-o', 'compression_type=zstd', '-f', 'raw', '-O', 'qcow2'];
    await runTimed('qemu-img', ['convert', ...format, raw, image]);
    await client.fPutObject(bucket, `${part}.qcow2`, image);
    for (const path of [raw, image]) rmSync(path);
    const reads = touches.filter((touch) => touch.part === part);
    const lines = reads.map(({ page, count }) => `read -q ${page * PAGE_BYTES} ${count * PAGE_BYTES}\n`);
    writeFileSync(script, lines.join(''));
    const server = ['-r', '-U', '-', '--filter=cache', 'curl', `${bucketUrl}/${part}.qcow2`, 'cache-on-read=true'];
    const reader = 'qemu-io -r -f qcow2 "$uri" < "$READS"';
    readers.push(() => runTimed('nbdkit', [...server, '--run', reader], { READS: script }));
  }
  return () => inSequence(readers);
}
