import { join } from 'node:path';
import { MiB } from '../../core/index.js';
import { skopeo, startDockerRegistry } from '../../test/support/docker-registry.js';
import { startFront } from '../../test/support/registry-front.js';
import { type BenchContext, clearAway, inTurns, medianSeconds, runSnapyard } from '../measure.js';
import { pullAndFormat } from '../peers.js';

const RUNS = 3;

export async function run({ corpusDir, scratchDir, report }: BenchContext): Promise<void> {
  await using registry = await startDockerRegistry();
  await registry.fill(`oci:${join(corpusDir, 'numpy.oci')}:latest`, 'numpy:latest');
  const image = `docker://${registry.host}/numpy:latest`;

  const [home, folder] = [join(scratchDir, 'builder'), join(scratchDir, 'peer')];
  const [ours, theirs] = await inTurns(RUNS, [
    () => clearAway(home).then(() => runSnapyard(home, ['build', image, '--name', 'numpy', '--no-boot'])),
    () => clearAway(folder).then(() => pullAndFormat(image, folder)),
  ]);
  report({
    measure: '`build --no-boot` of numpy from a local registry',
    unit: 's',
    ours: medianSeconds(ours),
    peer: { name: 'skopeo copy, umoci unpack and mke2fs -d', value: medianSeconds(theirs) },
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
