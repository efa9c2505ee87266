// Runs inside a guest whose kernel has ublk. It writes its rows to the folder that it is given, which holds the disk.
import { statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { MiB, present } from '../core/index.js';
import { inTurns, median, type Row, runSnapyard } from './measure.js';
import { fio, serveDisks } from './served-disks.js';

const [ROUNDS, SECONDS, HOME] = [3, 2, '/tmp/home'];
const JOBS = [
  ['Sequential 1 MiB reads', 'read', '1M'],
  ['Sequential 1 MiB writes', 'write', '1M'],
  ['Random 4 KiB reads', 'randread', '4k'],
  ['Random 4 KiB writes', 'randwrite', '4k'],
] as const;

const folder = present(process.argv[2]);
const disk = join(folder, 'disk');
await runSnapyard(HOME, ['import', '--name', 'disk', '--disk-file', disk, '--compression', 'fast']);
await runSnapyard(HOME, ['pull', 'disk']);
await using ublk = await serveDisks(HOME, 'disk', 'ublk');
await using fuse = await serveDisks(HOME, 'disk', 'fuse');
const rows: Row[] = [];
for (const [measure, rw, bs] of JOBS) {
  const [ours, theirs] = [await ublk.add(rw), await fuse.add(rw)];
  const on = (filename: string) => async (): Promise<number> => {
    const result = await fio(SECONDS, { filename, rw, bs, direct: 1, size: statSync(disk).size });
    return bs === '1M' ? result.bytesPerSecond / MiB : result.perSecond;
  };
  const [onUblk, onFuse] = await inTurns(ROUNDS, [on(ours), on(theirs)]);
  const peer = { name: 'FUSE', value: median(onFuse) };
  rows.push({ measure: `${measure} over ublk`, unit: bs === '1M' ? 'MiB/s' : '/s', ours: median(onUblk), peer });
}
writeFileSync(join(folder, 'rows.json'), JSON.stringify(rows));
