// Looking inside a snapshot from a node that has nothing, and exporting it as an ordinary image.
import { mkdirSync, statSync } from 'node:fs';
import { basename, join } from 'node:path';
import { loadSettings, MiB, parseRefName } from '../../core/index.js';
import { findSnapshot, openNode } from '../../node/index.js';
import { Host } from '../../runtime/index.js';
import { wholeKernel } from '../../test/support/kernel.js';
import { storedBytes } from '../disks.js';
import { type BenchContext, clearAway, inTurns, medianSeconds, runSnapyard, runTimed } from '../measure.js';
import { DELAY_MS, GIGABIT_BYTES_PER_SECOND, RemoteStore } from '../remote-store.js';

const EXPORT_RUNS = 3;
const PACKAGE = '/usr/lib/python3/dist-packages/numpy';
const CHANGED_FILES = 10;
/** Files from all over the package. */
const EDIT = `for file in $(find ${PACKAGE} -name '*.py' | sort | awk 'NR % 20 == 0' | head -n ${CHANGED_FILES}); do
  echo '# edited' >> $file; done`;

export async function run(context: BenchContext): Promise<void> {
  const { corpusDir } = context;
  await lookInside(context, 'built', ['build', join(corpusDir, 'numpy.oci'), '--no-boot']);
  // mke2fs spreads directories among the files' data, where a build keeps them together.
  await lookInside(context, 'imported', ['import', '--disk-file', join(corpusDir, 'numpy.ext4')]);
  await exportImage(context);
}

/** A real guest edits the files, and is captured with its disk mounted, as by `sandbox snapshot`. */
async function commitRollout(store: RemoteStore, name: string): Promise<void> {
  const environment = store.environment(store.newCacheDir(), store.server.endpoint);
  await using node = await openNode(loadSettings({}, { ...process.env, ...environment }));
  await using host = await Host.open(node);
  await using machine = await host.boot({ disk: { snapshot: await findSnapshot(node, name) } });
  const { status, stderr } = await machine.run({ argv: ['sh', '-ec', EDIT] });
  if (status !== 0) throw new Error(stderr);
  await machine.syncDisk();
  await using capture = await machine.capture({ isLast: true });
  await capture.commit({ names: [parseRefName(`${name}:rollout`)] });
}

async function lookInside({ scratchDir, report }: BenchContext, name: string, make: string[]): Promise<void> {
  await using store = await RemoteStore.start(join(scratchDir, name), { SNAPYARD_KERNEL: await wholeKernel() });
  mkdirSync(store.scratchDir);
  await store.prepare([...make, '--name', name]);
  await commitRollout(store, name);
  store.proxy.delayMs = DELAY_MS;
  store.proxy.bytesPerSecond = GIGABIT_BYTES_PER_SECOND;

  for (const ref of [name, `${name}:rollout`]) {
    for (const path of ['/etc/passwd', `${PACKAGE}/version.py`]) {
      const { inARow, fetchedMiB } = await store.measure(['files', 'cat', ref, path]);
      const measure = `\`files cat\` of ${basename(path)} in ${ref}: requests in a row`;
      report({ measure, unit: '', ours: inARow, target: { atMost: 12 } });
      report({ measure: 'Fetched for that', unit: 'MiB', ours: fetchedMiB, target: { atMost: 2 } });
    }
  }

  const { stdout, fetchedMiB, seconds } = await store.measure(['files', 'diff', name, `${name}:rollout`]);
  const edited = stdout.match(/^C .*\.py$/gm)?.length;
  if (edited !== CHANGED_FILES) throw new Error(`files diff found ${edited} edited files: ${stdout}`);
  const measure = `\`files diff\` of ${name}:rollout, which changed ten files: fetched`;
  report({ measure, unit: 'MiB', ours: fetchedMiB, peer: await store.storedSize(name), target: { atMost: 0.05 } });
  report({ measure: 'Time for that', unit: 's', ours: seconds });
}

async function exportImage({ corpusDir, scratchDir, report }: BenchContext): Promise<void> {
  const [home, disk] = [join(scratchDir, 'home'), join(corpusDir, 'numpy.ext4')];
  const [layout, archive, mountPoint] = [
    join(scratchDir, 'layout'),
    join(scratchDir, 'tar'),
    join(scratchDir, 'mount'),
  ];
  mkdirSync(mountPoint);
  await runSnapyard(home, ['import', '--name', 'numpy', '--disk-file', disk]);
  // The mount is private, and ends with the script.
  const script = 'mount -o loop,ro "$1" "$2"; tar --xattrs --numeric-owner -czf "$3" -C "$2" .; umount "$2"';
  const [exports, tars] = await inTurns(EXPORT_RUNS, [
    async () => {
      await clearAway(layout, join(home, 'cache'));
      return runSnapyard(home, ['export', 'numpy', '--oci', `oci:${layout}:latest`]);
    },
    async () => {
      await clearAway(archive);
      return runTimed('unshare', ['-m', 'sh', '-ec', script, 'sh', disk, mountPoint, archive]);
    },
  ]);
  const name = 'mount and `tar` with gzip';
  const [measure, peer] = ['`export --oci` of numpy, empty cache', { name, value: medianSeconds(tars) }];
  report({ measure, unit: 's', ours: medianSeconds(exports), peer, target: { atMost: 1 } });
  const ours = (await storedBytes(layout)) / MiB;
  report({ measure: 'Its size', unit: 'MiB', ours, peer: { name, value: statSync(archive).size / MiB } });
}
