// What the mount costs: mapped reads on the host, and random I/O in a guest, each beside a local file.
import { mkdirSync } from 'node:fs';
import { join } from 'node:path';
import { buildPythonTemplate, exportLocally, prespawnBare, runInGuest } from '../guests.js';
import { type BenchContext, inTurns, median, runTimed } from '../measure.js';
import { startMount } from '../mounted.js';
import { ServedNode } from '../served-node.js';

const ROUNDS = 5;

/** Prints the milliseconds to touch every page of a private mapping, once the file is in the page cache. */
const MAPPED_READS = `
import mmap, sys, time
with open(sys.argv[1], 'rb', buffering=0) as file:
    while file.read(1 << 20): pass
    start = time.perf_counter()
    for _ in range(5):
        with mmap.mmap(file.fileno(), 0, mmap.MAP_PRIVATE, mmap.PROT_READ) as memory: memory[::4096]
    print((time.perf_counter() - start) * 1000 / 5)`;

/** Prints the direct 4 KiB reads or writes a second, at random places in a file's first 64 MiB. */
const RANDOM_IO = `
import mmap, os, random, sys, time
path, kind = sys.argv[1:]
fd = os.open(path, os.O_DIRECT | (os.O_RDONLY if kind == 'reads' else os.O_RDWR))
page, call = mmap.mmap(-1, 4096), os.preadv if kind == 'reads' else os.pwritev
offsets = [random.randrange(16384) * 4096 for _ in range(1000)]
start = time.perf_counter()
for offset in offsets: call(fd, [page], offset)
print(len(offsets) / (time.perf_counter() - start))`;

export async function run(context: BenchContext): Promise<void> {
  const { report, scratchDir } = context;
  const template = await buildPythonTemplate(context);
  const local = await exportLocally(template);
  {
    const directory = join(scratchDir, 'mount');
    mkdirSync(directory);
    await using _mounted = await startMount([template.name, directory], template.environment);
    const python = async (...args: string[]): Promise<number> =>
      Number((await runTimed('python3', ['-c', ...args])).stdout);
    // Recent kernels cache a file in large folios unless it was written a page at a time. They never do so on FUSE.
    const paged = join(scratchDir, 'paged');
    await runTimed('dd', [`if=${local.memory}`, `of=${paged}`, 'bs=4096']);
    const peers = { 'a local file': local.memory, 'a local file cached in 4 KiB pages': paged };
    for (const [name, file] of Object.entries(peers)) {
      const [ours, theirs] = await inTurns(ROUNDS, [
        () => python(MAPPED_READS, join(directory, 'memory')),
        () => python(MAPPED_READS, file),
      ]);
      const row = { measure: 'Mapped reads of a warm memory file', unit: 'ms', target: { atMost: 1.1 } };
      report({ ...row, ours: median(ours), peer: { name, value: median(theirs) } });
    }
  }

  await using node = await ServedNode.start(template);
  const id = await node.create();
  await using bare = await prespawnBare(template);
  const bareAgent = await bare.restore(local);
  const onBoth = (runs: number, ...argv: string[]): Promise<readonly [string[], string[]]> =>
    inTurns(runs, [() => node.exec(id, ...argv), () => runInGuest(bareAgent, ...argv)]);
  await onBoth(1, 'dd', 'if=/dev/zero', 'of=/data', 'bs=1M', 'count=64', 'conv=fsync');
  for (const kind of ['reads', 'writes']) {
    const [ours, theirs] = await onBoth(ROUNDS, 'python3', '-c', RANDOM_IO, '/data', kind);
    const peer = { name: 'the same VMM on a raw local file', value: median(theirs.map(Number)) };
    const measure = `Random 4 KiB ${kind} in a guest`;
    report({ measure, unit: '/s', ours: median(ours.map(Number)), peer, target: { atLeast: 0.8 } });
  }
}
