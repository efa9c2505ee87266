// The other programs that do our jobs.
import { mkdirSync } from 'node:fs';
import { join } from 'node:path';
import { findProgram } from '../core/index.js';
import { getFromConda } from '../test/support/conda.js';
import { clearAway, type Finished, inSequence, runTimed } from './measure.js';

/** Debian 12's is 0.14, which is slower and cannot restore a sparse file. */
const LEAST_RESTIC = '0.18';

export interface Restic {
  /** With its version. */
  name: string;
  /** Holds its repository and its cache. */
  folder: string;
  /** Leaves an empty repository. */
  startAfresh(): Promise<void>;
  run(...args: string[]): Promise<Finished>;
}

export async function obtainRestic(folder: string): Promise<Restic> {
  const program = (await getFromConda('restic', `restic>=${LEAST_RESTIC}`)) ?? findProgram('restic');
  const version = program && /^restic (\S+)/.exec((await runTimed(program, ['version'])).stdout)?.[1];
  if (!program || !version || version.localeCompare(LEAST_RESTIC, 'en', { numeric: true }) < 0)
    throw new Error(`This needs restic ${LEAST_RESTIC} or later. Put it on PATH, or micromamba to fetch it.`);
  const places = ['--repo', join(folder, 'repository'), '--cache-dir', join(folder, 'cache')];
  const run = (...args: string[]): Promise<Finished> =>
    runTimed(program, [...places, ...args], { RESTIC_PASSWORD: 'benchmark' });
  return {
    name: `restic ${version}`,
    folder,
    run,
    async startAfresh(): Promise<void> {
      await clearAway(folder);
      await run('init');
    },
  };
}

/** From `LAYOUT:TAG` to an ext4 disk in `folder`. */
export function unpackAndFormat(image: string, folder: string): Promise<Finished> {
  mkdirSync(folder, { recursive: true });
  const format = ['-q', '-t', 'ext4', '-b', '4096', '-O', '^has_journal', '-d', join(folder, 'bundle/rootfs')];
  return inSequence([
    () => runTimed('umoci', ['unpack', '--image', image, join(folder, 'bundle')]),
    () => runTimed('mke2fs', [...format, join(folder, 'disk'), '1G']),
  ]);
}

/** From `docker://…` to an ext4 disk in `folder`. */
export function pullAndFormat(image: string, folder: string): Promise<Finished> {
  mkdirSync(folder, { recursive: true });
  const layout = `${join(folder, 'layout')}:latest`;
  return inSequence([
    () => runTimed('skopeo', ['--insecure-policy', 'copy', '-q', '--src-tls-verify=false', image, `oci:${layout}`]),
    () => unpackAndFormat(layout, folder),
  ]);
}

/** Pulls and unpacks `docker://…` images into a store of its own in `folder`. */
export function pullWithPodman(images: readonly string[], folder: string): Promise<Finished> {
  mkdirSync(folder, { recursive: true });
  const places = ['root', 'runroot', 'tmpdir'].flatMap((flag) => [`--${flag}`, join(folder, flag)]);
  // Otherwise it may leave its store mounted on itself.
  const storage = ['--storage-driver', 'overlay', '--storage-opt', 'overlay.skip_mount_home=true'];
  const pull = ['pull', '--quiet', '--tls-verify=false', ...images];
  return runTimed('podman', [...places, ...storage, '--events-backend', 'none', ...pull], { TMPDIR: folder });
}
