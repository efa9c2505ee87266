import { errorCode, GiB, log, present, type RefName } from '../../core/index.js';
import {
  type DiskSizing,
  lookingUp,
  NeedsWholeTree,
  parseFileMode,
  pathComponents,
  type SnapshotRecord,
  toByteString,
  UNCLEAN_DISK,
  UNSUPPORTED_DISK,
} from '../../formats/index.js';
import { tagSnapshot } from '../../repository/index.js';
import type { MachineSize } from '../../runtime/index.js';
import type { BuildContext } from '../context/build-context.js';
import { outlastingPrune } from '../context/step-cache.js';
import { findEntry, findInode } from '../disk/resolve-path.js';
import { type SnapshotDisk, SnapshotDisks } from '../disk/snapshot-disks.js';
import { digestEntries } from '../layers/digest-entries.js';
import { shellOf, variablesOf } from '../recipe/image-settings.js';
import type { CopyAction, RunAction } from '../recipe/recipe.js';
import type { StageSettings } from '../recipe/stage-settings.js';
import { findOwner, newAccountEntries } from './accounts.js';
import { absoluteDestination, writeItems } from './copy.js';
import { type CopyItem, copyItemsOf } from './copy-items.js';
import type { HostOrigins } from './copy-origins.js';
import { SCRIPT_PATH, StepMachine } from './step-machine.js';

/** A command cannot say what it will write, and a disk's free space costs nothing. */
const ROOM_TO_RUN_BYTES = 16 * GiB;

/** A stage as a step finds it. */
export interface StepInput {
  settings: StageSettings;
  disk: SnapshotRecord;
  force?: boolean;
  onCached?(): void;
  onLine?(line: string): void;
}

/** The steps that change a disk. Each gives a snapshot, from the cache if it can. Only `run` needs a VM. */
export class DiskSteps implements AsyncDisposable {
  readonly #disks: SnapshotDisks;
  readonly #machine: StepMachine;

  constructor(
    private readonly context: BuildContext,
    private readonly origins: HostOrigins,
    size: MachineSize,
  ) {
    this.#disks = new SnapshotDisks(context);
    this.#machine = new StepMachine(context, size);
  }

  run(input: StepInput, action: RunAction): Promise<SnapshotRecord> {
    const { disk, force, onCached, onLine } = input;
    const { image, buildEnv } = input.settings;
    const { internet = true, mounts = [], secretEnv = {}, secrets = new Map<string, Buffer>() } = action;
    const env = Object.fromEntries(variablesOf(image, buildEnv));
    const command = {
      ...programOf(action, shellOf(image)),
      env,
      user: action.user ?? image.user,
      cwd: image.workingDir,
    };
    const fromSecrets = Object.entries(secretEnv).map(([name, id]) => [name, String(secrets.get(id))]);
    const step = {
      disk,
      image,
      internet,
      mounts,
      secrets,
      onLine,
      command: { ...command, env: { ...action.uncachedEnv, ...env, ...Object.fromEntries(fromSecrets) } },
    };
    const make = (name: RefName): Promise<SnapshotRecord> => this.#machine.run(step, name);
    return this.context.cache.obtain({
      kind: 'run',
      inputs: [disk.id, command, internet, ...mounts, ...Object.entries(secretEnv)],
      force,
      make,
      onHit: onCached,
    });
  }

  /** `stage` is the one that `action.from` names, if it names one. */
  async copy(input: StepInput, action: CopyAction, stage: StepInput | undefined): Promise<SnapshotRecord> {
    const { from, sources, mode } = action;
    const findItems = async (): Promise<CopyItem[]> => {
      const tree = from.kind === 'stage' ? await this.#read(present(stage)) : await this.origins.open(from);
      const items: CopyItem[] = [];
      for (const source of sources)
        items.push(...(await copyItemsOf(source, action, { tree, keepsOwners: !!stage }, this.context)));
      return items;
    };
    // A stage is known by its snapshot, so a hit reads none of it.
    const items = stage ? undefined : await findItems();
    const content: unknown[] = stage ? [stage.disk.id, sources] : [];
    if (action.keepsParents || action.exclude) content.push(sources, action.keepsParents, action.exclude);
    for (const { name, entries, packed } of items ?? []) {
      content.push([name, !!packed, await digestEntries((packed ?? entries)(), { withTimes: false })]);
    }
    const destination = absoluteDestination(action.destination, input.settings.image.workingDir);
    const owner = action.owner || (action.ownedByUser ? input.settings.image.user : undefined);
    return this.#edit(input, ['copy', content, destination, owner, mode], async (disk, name) => {
      const copyTarget = {
        destination,
        owner: owner ? await findOwner(disk, owner) : undefined,
        changeMode: mode ? parseFileMode(mode) : undefined,
        keepsTop: action.keepsTop,
      };
      const found = items ?? (await findItems());
      return this.#disks.edit(disk, name, this.context.sizing, (editor) =>
        writeItems(editor, disk.root, found, copyTarget),
      );
    });
  }

  makeWorkingDir(input: StepInput): Promise<SnapshotRecord> {
    const { workingDir = '/', user } = input.settings.image;
    const names = pathComponents(toByteString(workingDir));
    return this.#edit(input, ['workdir', workingDir, user], async (disk, name) => {
      if ((await lookingUp(() => findInode(disk.root, names)))?.type === 'directory')
        return this.#unchanged(disk.record, name);
      const owner = await findOwner(disk, user);
      return this.#disks.edit(disk, name, this.context.sizing, async (editor) => editor.makeDirectory(names, owner));
    });
  }

  addAccount(input: StepInput, user: string): Promise<SnapshotRecord> {
    return this.#edit(input, ['account', user], async (disk, name) => {
      const entries = await newAccountEntries(disk, user);
      if (entries.length === 0) return this.#unchanged(disk.record, name);
      for (const { path } of entries) await lookingUp(() => findEntry(disk.root, pathComponents(path)));
      return this.#disks.edit(disk, name, this.context.sizing, (editor) => editor.addLayer(entries));
    });
  }

  /** Sizes the disk, and erases what deleted files left in it. A disk that we cannot edit stays as it is. */
  async refit(input: StepInput, { forRunning = false } = {}): Promise<SnapshotRecord> {
    const asked = this.context.sizing;
    const sizing: DiskSizing = forRunning
      ? { ...asked, freeBytes: Math.max(asked.freeBytes ?? 0, ROOM_TO_RUN_BYTES) }
      : asked;
    try {
      return await this.#edit(input, ['refit', sizing], (disk, name) => this.#disks.edit(disk, name, sizing));
    } catch (error) {
      if (errorCode(error) === UNSUPPORTED_DISK && asked.sizeBytes === undefined) return input.disk;
      throw error;
    }
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await this.#machine[Symbol.asyncDispose]().finally(() => this.#disks[Symbol.asyncDispose]());
  }

  #edit(
    input: StepInput,
    change: unknown,
    make: (disk: SnapshotDisk, name: RefName) => Promise<SnapshotRecord>,
  ): Promise<SnapshotRecord> {
    return this.context.cache.obtain({
      kind: 'edit',
      inputs: [input.disk.id, this.context.sizing, change],
      force: input.force,
      make: outlastingPrune(async (name) => {
        try {
          return await make(await this.#disks.readLazily(input.disk), name);
        } catch (error) {
          if (!(error instanceof NeedsWholeTree)) throw error;
          log.debug("All of a disk's metadata is written again.", { reason: error.message });
          return make(await this.#read(input), name);
        }
      }),
      onHit: input.onCached,
    });
  }

  /** A template's disk was captured while it was mounted, so a guest must first replay its journal. */
  async #read({ disk, settings: { image } }: StepInput): Promise<SnapshotDisk> {
    try {
      return await this.#disks.readWhole(disk);
    } catch (error) {
      if (errorCode(error) !== UNCLEAN_DISK) throw error;
    }
    const make = (name: RefName): Promise<SnapshotRecord> => this.#machine.run({ disk, image, internet: false }, name);
    return this.#disks.readWhole(await this.context.cache.obtain({ kind: 'run', inputs: [disk.id], make }));
  }

  async #unchanged(record: SnapshotRecord, name: RefName): Promise<SnapshotRecord> {
    await tagSnapshot(this.context.repository, record, [name], this.context.work.signal);
    return record;
  }
}

function programOf({ command }: RunAction, shell: string[]): { argv: string[]; script?: string } {
  if (typeof command === 'string') return { argv: [...shell, command] };
  if (Array.isArray(command)) return { argv: command };
  // As the kernel reads it: a program, and at most one argument.
  const [, program = '', argument] = /^#![ \t]*(\S*)[ \t]*(.*\S)?/.exec(command.script) ?? [];
  return { argv: [program, ...(argument ? [argument] : []), SCRIPT_PATH], script: command.script };
}
