import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdirSync, readdirSync, rmSync, statfsSync, statSync, truncateSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { GiB } from '../../core/index.js';
import { runTimed } from '../measure.js';

const VOLUME_BYTES = 4 * GiB;
const MAX_FREEZE_SECONDS = 150;
/** It thaws when its input ends, which it also does if the soak is killed. */
const FREEZE = `fsfreeze -f "$0" || exit; echo frozen; timeout ${MAX_FREEZE_SECONDS} cat; fsfreeze -u "$0"`;

/** An ext4 of the soak's own, which it can fill and freeze. */
export class Volume implements AsyncDisposable {
  readonly #filler: string;

  private constructor(
    readonly path: string,
    private readonly image: string,
  ) {
    this.#filler = join(path, 'filler');
  }

  static async mount(path: string, image: string): Promise<Volume> {
    mkdirSync(path, { recursive: true });
    writeFileSync(image, '');
    truncateSync(image, VOLUME_BYTES);
    await runTimed('mke2fs', ['-q', '-t', 'ext4', '-m', '0', image]);
    await runTimed('mount', ['-o', 'loop', image, path]);
    if (statSync(path).dev === statSync(dirname(path)).dev) throw new Error(`Nothing was mounted on ${path}.`);
    writeFileSync(join(path, 'filler'), '');
    return new Volume(path, image);
  }

  /** Takes whatever room there is now, but for what a node has just freed of its reserve, for a pause. */
  async fill(): Promise<void> {
    const { bavail, bsize } = statfsSync(this.path);
    const roomBytes = bavail * bsize - this.#lentBytes();
    if (roomBytes <= 0) return;
    const size = statSync(this.#filler).size + roomBytes;
    // It may run into the end of the disk, which is the aim.
    await once(spawn('fallocate', ['-l', String(size), this.#filler], { stdio: 'ignore' }), 'exit');
  }

  makeRoom(): void {
    truncateSync(this.#filler);
  }

  /** Every write waits, as on a hard NFS mount whose server is away, until the result is disposed of. */
  async freeze(): Promise<AsyncDisposable> {
    const child = spawn('sh', ['-c', FREEZE, this.path], { stdio: ['pipe', 'pipe', 'inherit'], detached: true });
    const ended = once(child, 'exit').then(([status]) => {
      if (status !== 0) throw new Error(`fsfreeze ended with ${status}.`);
    });
    await Promise.race([once(child.stdout, 'data'), ended]);
    return {
      [Symbol.asyncDispose](): Promise<void> {
        child.stdin.end();
        return ended;
      },
    };
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await runTimed('umount', ['--lazy', this.path]);
    rmSync(this.image);
  }

  #lentBytes(): number {
    const machines = join(this.path, 'machines');
    return readdirSync(machines)
      .flatMap((name) => statSync(join(machines, name, 'reserve'), { throwIfNoEntry: false }) ?? [])
      .reduce((sum, { size, blocks }) => sum + Math.max(0, size - blocks * 512), 0);
  }
}
