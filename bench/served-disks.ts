// VMs' disks over one snapshot, served as a node serves them, with fio in the VMM's place.
import { mkdirSync, mkdtempSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { KiB, loadSettings } from '../core/index.js';
import { findSnapshot, openNode } from '../node/index.js';
import { Mount } from '../runtime/transport/mount.js';
import { runTimed } from './measure.js';

export interface ServedDisks extends AsyncDisposable {
  mount: Mount;
  /** Gives the device's path. */
  add(name: string): Promise<string>;
}

export async function serveDisks(home: string, ref: string, transport: 'fuse' | 'ublk'): Promise<ServedDisks> {
  const settings = loadSettings({}, { SNAPYARD_HOME: home });
  await using node = await openNode(settings);
  const record = await findSnapshot(node, ref);
  const folder = mkdtempSync(join(home, 'disks-'));
  const [directory, ublkFolder] = [join(folder, 'mount'), join(folder, 'ublk')];
  for (const path of [directory, ublkFolder]) mkdirSync(path);
  const options = { directory, allowsOthers: false, waitsOutOutages: true, readAheadBytes: 64 * KiB };
  const reservePath = join(folder, 'reserve');
  mkdirSync(settings.stateDir, { recursive: true });
  const mount = new Mount(settings, {
    ...options,
    reservePath,
    ublkFolder: transport === 'ublk' ? ublkFolder : undefined,
  });
  await Promise.all([mount.attach(), mount.serveSnapshot('base.', record)]);
  return {
    mount,
    async add(name): Promise<string> {
      writeFileSync(join(folder, name), '');
      await mount.serveDisks(name, ['base.disk'], [join(folder, name)]);
      return mount.devicePathOf(name);
    },
    [Symbol.asyncDispose]: () => mount[Symbol.asyncDispose](),
  };
}

export interface FioResult {
  perSecond: number;
  bytesPerSecond: number;
  meanMicroseconds: number;
  p99Microseconds: number;
}

/** One job of fio's, for so many seconds. */
export async function fio(seconds: number, options: Record<string, string | number>): Promise<FioResult> {
  const flags = Object.entries({ name: 'job', runtime: seconds, ...options }).map(
    ([name, value]) => `--${name}=${value}`,
  );
  const { stdout } = await runTimed('fio', ['--output-format=json', '--time_based', '--group_reporting', ...flags]);
  const [job] = JSON.parse(stdout.slice(stdout.indexOf('{'))).jobs;
  const { iops, bw_bytes, lat_ns, clat_ns } = String(options.rw).includes('read') ? job.read : job.write;
  return {
    perSecond: iops,
    bytesPerSecond: bw_bytes,
    meanMicroseconds: lat_ns.mean / 1000,
    p99Microseconds: clat_ns.percentile['99.000000'] / 1000,
  };
}
