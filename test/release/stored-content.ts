// What the repositories in repositories/ hold. They are never made again, so this may only be added to.
import { execFileSync } from 'node:child_process';
import { createHash } from 'node:crypto';
import { mkdirSync } from 'node:fs';
import { join } from 'node:path';
import { packagePath } from '../../core/index.js';

const PAGE_BYTES = 4096;
const SEGMENT_PAGES = 32768;

const hashOf = (text: string) => createHash('sha256').update(text).digest();

/** Each compresses well, and is unlike any other. */
function textPages(label: string, count: number) {
  const page = (at: number) => Buffer.alloc(PAGE_BYTES, `${label} ${at} ${hashOf(`${label} ${at}`).toString('hex')}\n`);
  return Buffer.concat(Array.from({ length: count }, (_, at) => page(at)));
}

const noisePages = (label: string, count: number) =>
  Buffer.concat(Array.from({ length: (count * PAGE_BYTES) / 32 }, (_, at) => hashOf(`${label} ${at}`)));

/** A child's hot set builds on its parent's only for 32 KiB or more, hence the noise. */
const keptPages = () => Buffer.concat([textPages('first', 2), noisePages('kept', 9), textPages('kept', 9)]);

/** Its last page lies in a second map segment, and ends early. */
function diskWith(start: Buffer) {
  const disk = Buffer.alloc(SEGMENT_PAGES * PAGE_BYTES + 1000);
  start.copy(disk);
  textPages('end', 1).copy(disk, SEGMENT_PAGES * PAGE_BYTES);
  return disk;
}

/** Its first 20 pages outlive it, which leaves its pack with a whole frame, part of one, and dead ones. */
export const removedDisk = () => Buffer.concat([keptPages(), textPages('dead', 200)]);

const memoryWith = (label: string) =>
  Buffer.concat([textPages('memory', 20), Buffer.alloc(3 * PAGE_BYTES), textPages(label, 5)]);

export const PARTS = {
  base: () => ({ disk: diskWith(keptPages()), memory: memoryWith('base'), state: noisePages('state', 1) }),
  child: () => ({ disk: diskWith(Buffer.concat([textPages('child', 2), keptPages().subarray(8192)])) }),
  paused: () => ({ disk: textPages('paused', 3), memory: memoryWith('paused'), state: Buffer.from('paused') }),
};

export const DETAILS = {
  labels: { team: 'fixtures', größe: 'klein' },
  resources: { cpus: 2, memoryBytes: 128 * 1024 * 1024 },
  image: { env: ['PATH=/bin'], user: 'app', workingDir: '/srv', cmd: ['sh'] },
};

export const HOT_SET = [
  { part: 'memory', page: 22, count: 3 },
  { part: 'disk', page: 1, count: 18 },
];

export const SANDBOX_ID = 'pausedinrelease00001';
export const SANDBOX_POLICY = {
  onTimeout: 'pause' as const,
  onLoss: 'roll-back' as const,
  autoResume: true,
  metadata: { owner: 'fixtures' },
  env: { GREETING: 'hello' },
  network: { internet: false, allowOut: ['192.0.2.0/24'] },
  extras: {},
};

/** A pause of that sandbox which its node had not committed: each part's second page is new, and all of the state. */
export const CAPTURED = {
  page: (part: string) => textPages(`captured ${part}`, 1),
  state: Buffer.from('captured'),
};

/** What a repository holds besides from 0.2.0 on: more of the child's record, and of the sandbox's. */
export const CHILD_DETAILS = {
  recipe: hashOf('recipe').toString('hex'),
  image: { env: [], entrypoint: ['app'], init: '/sbin/init', startsEntrypoint: true },
  drives: [{ path: '/data', readOnly: true }],
  fromSandbox: true,
};
export const childParts = () => ({ 'drive-1': textPages('drive', 2), modules: textPages('modules', 1) });
export const childLayers = (id: string) => [{ id, dataBytes: 20 * PAGE_BYTES }];
export const SANDBOX_DETAILS = {
  pausedTtlMs: 36_000 * 86_400_000,
  pausedTtlSetMs: 1_700_000_000_000,
  limits: {
    cpuCores: 1.5,
    diskBytesPerSecond: 2 ** 30,
    diskOperationsPerSecond: 10_000,
    upperBytes: 2 ** 33,
    networkBytesPerSecond: 2 ** 27,
    connections: 0,
    consoleBytesPerSecond: 2048,
  },
};
export const WORKING_SET = [
  { part: 'memory', page: 0, count: 20 },
  { part: 'disk', page: 0, count: 20 },
];

export const archivePath = (release: string) => packagePath(`test/release/repositories/${release}.tar.gz`);

/** Makes it the default repository of `home`. */
export function unpackRepository(release: string, home: string) {
  const folder = join(home, 'repository');
  mkdirSync(folder, { recursive: true });
  execFileSync('tar', ['-xzf', archivePath(release), '-C', folder]);
  return folder;
}
