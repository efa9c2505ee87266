// A long list of images that each add one small layer, from a registry into S3. The last must cost what the first do.
import { spawn } from 'node:child_process';
import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { gzipSync } from 'node:zlib';
import { forEachConcurrent, present } from '../../core/index.js';
import { hostPlatform, OCI_MEDIA_TYPES, ociDigest } from '../../formats/index.js';
import { parseImageName, RegistryPusher } from '../../registry/index.js';
import { startDockerRegistry } from '../../test/support/docker-registry.js';
import { file, tar } from '../../test/support/images.js';
import { type BenchContext, SNAPYARD } from '../measure.js';
import { RemoteStore } from '../remote-store.js';

const GROUP = 100;
const IMAGES = 10 * GROUP;
/** A list's end is cheaper, since its manifests have been read ahead. These keep it out of the last group. */
const TRAILING_IMAGES = 40;
/** Few, so that no cost of the base hides one that grows. */
const BASE_FILES = 500;
const CONCURRENT_PUSHES = 4;

function layerOf(folder: string, files: number): Buffer {
  return tar(Array.from({ length: files }, (_, index) => file(`${folder}/${index}`, randomBytes(8000))));
}

/** Gives the lines of their list. */
async function pushImages(host: string): Promise<string[]> {
  const images = Array.from({ length: IMAGES + TRAILING_IMAGES }, (_, index) => `${host}/tasks:${index}`);
  const baseTar = layerOf('base', BASE_FILES);
  const [baseId, baseLayer] = [ociDigest(baseTar), gzipSync(baseTar)];
  const layerType = 'application/vnd.oci.image.layer.v1.tar+gzip';
  let base: Promise<object> | undefined;
  await forEachConcurrent(images, CONCURRENT_PUSHES, async (image) => {
    await using pusher = new RegistryPusher(parseImageName(image), { settings: {} });
    const push = async (mediaType: string, bytes: Buffer): Promise<object> => {
      const blob = { mediaType, digest: ociDigest(bytes), size: bytes.length };
      await pusher.putBlob(blob, () => bytes);
      return blob;
    };
    const own = layerOf('task', 4);
    const rootfs = { type: 'layers', diff_ids: [baseId, ociDigest(own)] };
    base ??= push(layerType, baseLayer);
    const layers = [await base, await push(layerType, gzipSync(own))];
    const config = await push(OCI_MEDIA_TYPES.config, Buffer.from(JSON.stringify({ ...hostPlatform(), rootfs })));
    await pusher.putManifest(Buffer.from(JSON.stringify({ schemaVersion: 2, config, layers })));
  });
  return images.map((image, index) => `${image} task:${index}\n`);
}

export async function run({ scratchDir, report }: BenchContext): Promise<void> {
  await using registry = await startDockerRegistry();
  await using store = await RemoteStore.start(scratchDir);
  const [list, memoryFile] = [join(scratchDir, 'list'), join(scratchDir, 'memory')];
  writeFileSync(list, (await pushImages(registry.host)).join(''));

  const command = [process.execPath, SNAPYARD, 'build', '--list', list, '--no-boot'];
  const child = spawn('/usr/bin/time', ['-f', '%M', '-o', memoryFile, ...command], {
    env: { ...process.env, ...store.environment(store.newCacheDir()) },
    stdio: ['ignore', 'pipe', 'inherit'],
  });
  const closed = once(child, 'close');
  const groups: Array<{ seconds: number; requests: number }> = [];
  let [built, startedMs] = [0, performance.now()];
  for await (const _line of createInterface(child.stdout)) {
    if (++built % GROUP !== 0 || built > IMAGES) continue;
    groups.push({ seconds: (performance.now() - startedMs) / 1000, requests: store.proxy.requests.length });
    store.proxy.resetCounts();
    startedMs = performance.now();
  }
  const [status] = await closed;
  if (status !== 0) throw new Error(`build --list ended with ${status}.`);

  const [second, last] = [present(groups[1]), present(groups.at(-1))];
  const [name, target] = [`the second ${GROUP}`, { atMost: 1.2 }];
  const measure = `The last ${GROUP} of ${IMAGES} images that each add one small layer`;
  report({ measure, unit: 's', ours: last.seconds, peer: { name, value: second.seconds }, target });
  report({
    measure: 'Requests to S3 for them',
    unit: '',
    ours: last.requests,
    peer: { name, value: second.requests },
    target,
  });
  const ours = Number(readFileSync(memoryFile, 'utf8')) / 1024;
  report({ measure: 'Peak memory for the list', unit: 'MiB', ours, target: { atMost: 512 } });
}
