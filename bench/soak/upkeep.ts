// Builds and prunes: commands that run beside the daemons, and may be killed.
import { createHash } from 'node:crypto';
import { once } from 'node:events';
import { mkdirSync, writeFileSync } from 'node:fs';
import { open } from 'node:fs/promises';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import { EXIT_CODES, MiB, PAGE_BYTES } from '../../core/index.js';
import { writeRootFileSystem } from '../../test/server/base-template.js';
import type { Chance } from './chance.js';
import { type Contents, ON_DISK } from './guest.js';
import { REPOSITORY } from './journal.js';
import type { Rig } from './rig.js';

const BUILT_BYTES = 4 * MiB;
/** Slices of so little overlap often, so builds reuse the very pages that prune is about to take. */
const SOURCE_BYTES = 32 * MiB;
const MACHINE = ['--memory', '192M'];

export class Upkeep {
  /** The process of each command that is under way. */
  readonly running = new Map<'build' | 'prune', number>();
  readonly #tree: string;

  constructor(
    private readonly rig: Rig,
    private readonly corpusDir: string,
  ) {
    this.#tree = join(rig.folder, 'tree');
    writeRootFileSystem(this.#tree);
    mkdirSync(join(this.#tree, ON_DISK));
  }

  async buildDebian(name: string): Promise<void> {
    await this.rig.cli.ok('build', join(this.corpusDir, 'base.oci'), '--name', name, ...MACHINE);
  }

  /** BusyBox and a slice of the corpus. */
  async buildSmall(name: string, chance: Chance): Promise<{ contents: Contents; isAcknowledged: boolean }> {
    await using source = await open(join(this.corpusDir, 'base.tar'));
    const position = chance.below(SOURCE_BYTES / PAGE_BYTES) * PAGE_BYTES;
    const { buffer } = await source.read(Buffer.alloc(BUILT_BYTES), { position });
    const path = `${ON_DISK}/built`;
    writeFileSync(join(this.#tree, path), buffer);
    const isAcknowledged = await this.#run('build', this.#tree, '--name', name, '--disk-size', '64M', ...MACHINE);
    return { contents: { [path]: createHash('md5').update(buffer).digest('hex') }, isAcknowledged };
  }

  prune(): Promise<boolean> {
    return this.#run('prune', '--grace', '0s');
  }

  async hasName(name: string): Promise<boolean> {
    return JSON.parse(await this.#insist('ls', name)).length > 0;
  }

  async removeName(name: string): Promise<void> {
    await this.#insist('rm', name);
  }

  /** Runs a command again for as long as a frozen repository fails it. */
  async #insist(...args: string[]): Promise<string> {
    const { cli, journal } = this.rig;
    for (let isRepeated = false; ; isRepeated = true) {
      const { status, stdout, stderr } = await cli.run('--json', ...args);
      // A write that was given up may still have been made.
      if (status === 0 || (isRepeated && status === EXIT_CODES['not-found'])) return stdout;
      if (status !== EXIT_CODES.unavailable || !journal.wasOut(REPOSITORY))
        throw new Error(`${args.join(' ')} ended with ${status}: ${stderr}`);
    }
  }

  async #run(command: 'build' | 'prune', ...args: string[]): Promise<boolean> {
    const { cli, journal } = this.rig;
    const [earlierKills, startedMs] = [journal.kills.length, Date.now()];
    const child = cli.start(command, ...args);
    this.running.set(command, Number(child.pid));
    child.once('exit', () => this.running.delete(command)).stdout.resume();
    const [errors, [status, signal]] = await Promise.all([text(child.stderr), once(child, 'close')]);
    const wasHit = journal.kills.slice(earlierKills).some(({ victim }) => victim === command);
    const wasFrozen = journal.wasOut(REPOSITORY, startedMs);
    const account = `ended with ${status ?? signal}: ${errors.trim()}`;
    if (status === 0) journal.count(command, errors.trim());
    else if (status === EXIT_CODES.unavailable ? wasHit || wasFrozen : wasHit && signal === 'SIGKILL')
      journal.count(command, account, journal.cutShort);
    else journal.fault(`A ${command} ${account}`);
    return status === 0;
  }
}
