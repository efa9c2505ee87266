import { rmSync } from 'node:fs';
import { join } from 'node:path';
import { MiB } from '../../core/index.js';
import { skopeo, startDockerRegistry } from '../../test/support/docker-registry.js';
import { startFront } from '../../test/support/registry-front.js';
import { type BenchContext, percentile, runSnapyard, runTimed } from '../measure.js';

const RUNS = 3;

async function secondsToPullAndFormat(image: string, directory: string): Promise<number> {
  const [layout, bundle] = [`${directory}-layout:latest`, `${directory}-bundle`];
  const format = ['-q', '-F', '-t', 'ext4', '-b', '4096', '-O', '^has_journal', '-d', join(bundle, 'rootfs')];
  const rootless = process.getuid?.() === 0 ? [] : ['--rootless'];
  const steps = [
    await runTimed('skopeo', ['--insecure-policy', 'copy', '-q', '--src-tls-verify=false', image, `oci:${layout}`]),
    await runTimed('umoci', ['unpack', ...rootless, '--image', layout, bundle]),
    await runTimed('mke2fs', [...format, `${directory}-disk`, '1G']),
  ];
  for (const made of ['layout', 'bundle', 'disk']) rmSync(`${directory}-${made}`, { recursive: true });
  return steps.reduce((sum, { seconds }) => sum + seconds, 0);
}

export async function run({ corpusDir, scratchDir, report }: BenchContext): Promise<void> {
  await using registry = await startDockerRegistry();
  await registry.fill(`oci:${join(corpusDir, 'numpy.oci')}:latest`, 'numpy:latest');
  const image = `docker://${registry.host}/numpy:latest`;

  const home = join(scratchDir, 'builder');
  const ours: number[] = [];
  const theirs: number[] = [];
  for (let round = 0; round < RUNS; round++) {
    rmSync(home, { recursive: true, force: true });
    ours.push((await runSnapyard(home, ['build', image, '--name', 'numpy', '--no-boot'])).seconds);
    theirs.push(await secondsToPullAndFormat(image, join(scratchDir, 'peer')));
  }
  report({
    measure: '`build --no-boot` of numpy from a local registry',
    unit: 's',
    ours: percentile(ours, 0.5),
    peer: { name: 'skopeo copy, umoci unpack and mke2fs -d', value: percentile(theirs, 0.5) },
    target: { atMost: 0.5 },
  });

  const converted = `docker://${registry.host}/numpy:overlaybd`;
  await runSnapyard(home, ['export', 'numpy', '--overlaybd', converted]);
  const manifest: { layers: Array<{ size: number }> } = JSON.parse(
    await skopeo('inspect', '--raw', '--tls-verify=false', converted),
  );
  await using front = await startFront(registry.host);
  const read = ['disk', '--offset', String(200 * MiB), '--length', '4K'];
  const { stdout } = await runSnapyard(join(scratchDir, 'reader'), [
    'cat',
    `docker://${front.host}/numpy:overlaybd`,
    ...read,
  ]);
  if (!/[^\0]/.test(stdout)) throw new Error('The page that was read holds no data, so it measures nothing.');
  const imageBytes = manifest.layers.reduce((sum, { size }) => sum + size, 0);
  report({
    measure: 'Fetched to read 4 KiB of numpy as a remote overlaybd image, with an empty cache',
    unit: '% of the image',
    ours: (100 * front.forwardedBytes) / imageBytes,
    target: { atMost: 2 },
  });
}
