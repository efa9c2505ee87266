import { badInput, Cleanup, type RefName } from '../../core/index.js';
import type { ImageSettings, SnapshotRecord } from '../../formats/index.js';
import {
  type Command,
  CommandNotStarted,
  type Exit,
  Host,
  type Machine,
  type MachineSize,
} from '../../runtime/index.js';
import type { BuildContext } from '../context/build-context.js';
import { type Mounting, withMounts } from './mounts.js';
import { OutputLines } from './output-lines.js';

/** In /dev, which is not on the disk. */
export const SCRIPT_PATH = '/dev/.snapyard-script';

export interface GuestStep extends Partial<Pick<Mounting, 'mounts' | 'secrets'>> {
  disk: SnapshotRecord;
  image: ImageSettings;
  internet: boolean;
  /** Without one, the disk is only mounted and closed cleanly. */
  command?: Command & { script?: string | undefined };
  onLine?(line: string): void;
}

/** The VM that runs a build's commands. Steps that follow one another share one VM, but no process. */
export class StepMachine implements AsyncDisposable {
  readonly #cleanup = new Cleanup();
  #host: Host | undefined;
  #idle: { machine: Machine; diskId: string; internet: boolean } | undefined;

  constructor(
    private readonly context: BuildContext,
    private readonly size: MachineSize,
  ) {}

  /** Commits the disk that the step leaves, under `name`. */
  async run(step: GuestStep, name: RefName): Promise<SnapshotRecord> {
    const machine = await this.#machineFor(step);
    return machine.explainingDeath(async () => {
      const { command, mounts = [], secrets = new Map() } = step;
      const mounting = { mounts, secrets, workingDir: command?.cwd };
      if (command) await withMounts(machine, mounting, () => this.#execute(machine, command, step));
      await using capture = await machine.capture({ memory: false, isLast: true });
      const record = await capture.commit({ names: [name], origin: 'build' }, this.context.work);
      this.#idle = { machine, diskId: record.id, internet: step.internet };
      return record;
    });
  }

  /** It may be used again afterwards. */
  async [Symbol.asyncDispose](): Promise<void> {
    this.#host = undefined;
    this.#idle = undefined;
    await this.#cleanup[Symbol.asyncDispose]();
  }

  async #machineFor({ disk, image, internet }: GuestStep): Promise<Machine> {
    const { storage, work } = this.context;
    const idle = this.#idle;
    this.#idle = undefined;
    if (idle?.diskId === disk.id && idle.internet === internet) {
      await idle.machine.agent.reopen();
      return idle.machine;
    }
    await idle?.machine[Symbol.asyncDispose]();
    this.#host ??= this.#cleanup.use(await Host.open(storage, { whenFull: 'end-machines' }));
    const options = {
      ...this.size,
      disk: { snapshot: disk },
      image,
      network: { internet },
      hostname: 'build',
      isDiskOnly: true,
      isBare: true,
    };
    return this.#host.boot(options, work);
  }

  async #execute(
    { agent }: Machine,
    command: NonNullable<GuestStep['command']>,
    { onLine, secrets }: GuestStep,
  ): Promise<void> {
    {
      await using files = await agent.files();
      if (command.cwd) await files.mkdir(command.cwd, { parents: true });
      if (command.script !== undefined) await files.write(SCRIPT_PATH, Buffer.from(command.script));
    }
    const lines = new OutputLines((line) => onLine?.(line), [...(secrets?.values() ?? [])]);
    let exit: Exit;
    try {
      exit = await (await agent.spawn(command, this.context.work.signal)).wait((output) => lines.write(output));
    } catch (error) {
      throw error instanceof CommandNotStarted ? badInput('step-failed', error.message, error.hint) : error;
    } finally {
      lines[Symbol.dispose]();
    }
    const { status, outOfMemory } = exit;
    if (status === 0) return;
    const said = lines.last === '' ? '.' : `, after: ${lines.last.slice(0, 300)}`;
    const hint = outOfMemory
      ? 'The guest ran out of memory: give a larger --memory.'
      : 'Fix it and build again. The steps before it are cached.';
    throw badInput('step-failed', `The command exited with ${status}${said}`, hint);
  }
}
