import { mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { wholeKernel } from '../../test/support/kernel.js';
import {
  type BenchContext,
  clearAway,
  type Finished,
  inTurns,
  medianSeconds,
  peakMemoryMiB,
  runSnapyard,
  runTimed,
} from '../measure.js';
import { unpackAndFormat } from '../peers.js';

const RUNS = 3;
const DOCKERFILE = `COPY main.py /app/
WORKDIR /app
RUN python3 -m compileall -q . && python3 main.py > answer
RUN echo 'app:x:1000:1000::/app:/bin/sh' >> /etc/passwd
`;

async function timeBuild({ corpusDir, scratchDir, report }: BenchContext): Promise<void> {
  const image = join(corpusDir, 'numpy.oci');
  const folder = join(scratchDir, 'timed');
  const [ours, theirs] = await inTurns(RUNS, [
    () => clearAway(folder).then(() => runSnapyard(folder, ['build', image, '--name', 'numpy', '--no-boot'])),
    () => clearAway(folder).then(() => unpackAndFormat(`${image}:latest`, folder)),
  ]);
  report({
    measure: '`build --no-boot` of numpy.oci',
    unit: 's',
    ours: medianSeconds(ours),
    peer: { name: '`umoci unpack` and `mke2fs -d`', value: medianSeconds(theirs) },
    target: { atMost: 0.6 },
  });
}

/** Ten copies of numpy in one tar. The large files of each have other letters swapped, so that copies share few of their pages. */
async function writeTenfoldTar(corpusDir: string, scratchDir: string): Promise<string> {
  const script = `mkdir "$1/root"
    for letter in b c d f g h j k l m; do
      mkdir "$1/root/$letter"; tar -xf "$0/numpy.tar" -C "$1/root/$letter"
      find "$1/root/$letter" -type f -size +1000k -exec sh -c \\
        'for f; do tr "eH$0" "$0eH" < "$f" > "$f.new"; mv "$f.new" "$f"; done' "$letter" {} +
    done
    tar -cf "$1/tenfold.tar" -C "$1/root" .; rm -rf "$1/root"`;
  await runTimed('sh', ['-ec', script, corpusDir, scratchDir]);
  return join(scratchDir, 'tenfold.tar');
}

async function measureMemory({ corpusDir, scratchDir, report }: BenchContext): Promise<void> {
  const sources = {
    'numpy.oci': join(corpusDir, 'numpy.oci'),
    'ten times numpy': await writeTenfoldTar(corpusDir, scratchDir),
  };
  for (const [name, source] of Object.entries(sources)) {
    const home = join(scratchDir, 'memory');
    const ours = await peakMemoryMiB(home, ['build', source, '--name', 'large', '--no-boot']);
    report({ measure: `Peak memory of building ${name}`, unit: 'MiB', ours, target: { atMost: 512 } });
    await clearAway(home);
  }
}

async function timeRebuild({ corpusDir, scratchDir, report }: BenchContext): Promise<void> {
  const context = join(scratchDir, 'context');
  mkdirSync(context);
  writeFileSync(join(context, 'main.py'), 'print(6 * 7)\n');
  writeFileSync(join(context, 'Dockerfile'), `FROM oci:${join(corpusDir, 'numpy.oci')}\n${DOCKERFILE}`);
  const environment = { SNAPYARD_KERNEL: await wholeKernel() };
  const builds = {
    'a Dockerfile with two RUN steps': ['-f', join(context, 'Dockerfile'), context],
    'numpy.oci with `--no-boot`': [join(corpusDir, 'numpy.oci'), '--no-boot'],
  };
  for (const [name, args] of Object.entries(builds)) {
    const home = join(scratchDir, 'rebuild');
    const build = (): Promise<Finished> => runSnapyard(home, ['build', ...args, '--name', 'app'], environment);
    const [firsts, rebuilds] = await inTurns(RUNS, [() => clearAway(home).then(build), build]);
    report({
      measure: `Rebuild of ${name}`,
      unit: 's',
      ours: medianSeconds(rebuilds),
      peer: { name: 'the first build', value: medianSeconds(firsts) },
      target: { atMost: 0.1 },
    });
  }
}

export async function run(context: BenchContext): Promise<void> {
  await timeBuild(context);
  await timeRebuild(context);
  await measureMemory(context);
}
