import { statSync, writeFileSync } from 'node:fs';
import { rm } from 'node:fs/promises';
import { join } from 'node:path';
import { badInput, ignoring, newNonce, newSnapshotId, present } from '../../core/index.js';
import { KERNEL_PARTS, type SnapshotDetails } from '../../formats/index.js';
import type { BlockClient } from '../block/client.js';
import type { LayerFile } from '../block/layer.js';
import type { DeviceOptions, ModulesSource } from '../block/layout.js';
import { PageSet } from '../block/page-set.js';
import type { Vm } from '../drivers/driver.js';
import type { Capture } from './capture.js';
import { type CapturedPart, writeCaptureFolder } from './capture-folder.js';
import type { MountedSnapshots } from './mounted-snapshots.js';
import type { BaseDisk, Origin } from './origin.js';
import type { ServedSnapshot } from './served-snapshot.js';
import { removeFolder } from './workspace.js';

export interface ChangesContext {
  mount: BlockClient;
  snapshots: MountedSnapshots;
  /** The machine's own, on the file system of `capturesDir`. */
  folder: string;
  capturesDir: string;
}

/** A machine's disks, and all that it has changed since its parent: the snapshot that its next capture lies over. */
export class MachineChanges implements AsyncDisposable {
  #parent: ServedSnapshot | undefined;
  /** What the memory was restored from or last captured in. A capture of the disk alone moves only `#parent`. */
  #memoryParent: ServedSnapshot | undefined;
  #stagingFile: LayerFile | undefined;
  #bootFiles: Origin['bootFiles'];
  #keepsKernel: boolean;
  /** More than one only after a capture that failed late, when the VMM had already forgotten those pages. */
  #memoryLayers: LayerFile[] = [];
  readonly #dirtySinceStart = new PageSet();
  readonly #disks: BaseDisk[];
  readonly #drives: Origin['drives'];
  /** The block device that holds them all. */
  readonly diskFile: string;
  #files = 0;

  private constructor(
    private readonly context: ChangesContext,
    origin: Origin,
  ) {
    this.#parent = origin.snapshot?.hold();
    this.#memoryParent = origin.memory?.hold();
    this.#stagingFile = origin.stagingFile;
    this.#bootFiles = origin.bootFiles;
    this.#keepsKernel = origin.keepsKernel ?? false;
    this.#disks = origin.disks;
    this.#drives = origin.drives;
    this.diskFile = `${newNonce()}.disk`;
  }

  static async open(
    context: ChangesContext,
    origin: Origin,
    options: DeviceOptions,
    signal?: AbortSignal,
  ): Promise<MachineChanges> {
    const changes = new MachineChanges(context, origin);
    // The kernel reads a new ublk device, which may wait for the store.
    const abandon = (): void => changes.abandon();
    signal?.addEventListener('abort', abandon);
    try {
      const bases = origin.disks.map(({ file }) => file);
      const path = origin.bootFiles?.modules;
      const modules = path ? { path } : modulesOf(origin.memory);
      await context.mount.serveDisks(changes.diskFile, bases, changes.#newUppers(), { ...options, modules });
      return changes;
    } catch (error) {
      await changes[Symbol.asyncDispose]();
      throw error;
    } finally {
      signal?.removeEventListener('abort', abandon);
    }
  }

  get parents(): Array<ServedSnapshot | undefined> {
    return [this.#parent, this.#memoryParent];
  }

  get diskPath(): string {
    return this.context.mount.devicePathOf(this.diskFile);
  }

  /** Until it is disposed of, the guest's writes are answered even if there is no space, so that it can be captured. */
  async answeringWrites({ resources }: SnapshotDetails): Promise<AsyncDisposable> {
    const allow = (bytes: number): Promise<void> => this.context.mount.allowOverflow(this.diskFile, bytes);
    // All that a guest has under way lies in its memory.
    await allow(present(resources).memoryBytes);
    return { [Symbol.asyncDispose]: () => ignoring(['mount-ended'], allow(0)) };
  }

  /** For a VMM that was killed, which cannot go while a ublk device holds one of its requests. */
  abandon(): void {
    const { mount } = this.context;
    if (mount.buffersWrites)
      mount.call('abandon', this.diskFile).catch(mount.logUnlessEnded('A disk was not given up'));
  }

  /** A seal falls between two of the guest's writes, as a loss of power would. It stops only if the kernel could reorder them. */
  async captureDisk(vm: Vm, details: SnapshotDetails): Promise<Capture> {
    const seal = this.#prepareSeal();
    if (this.context.mount.buffersWrites)
      await vm
        .pause()
        .then(seal)
        .finally(() => vm.resume());
    else await seal();
    return this.#finish(details, {});
  }

  async captureAll(vm: Vm, details: SnapshotDetails, stayPaused: boolean): Promise<[Capture, Record<string, number>]> {
    const [stateFile, memoryFile] = [this.#newPath('state'), this.#newPath('memory')];
    await using _answering = await this.answeringWrites(details);
    const whileStopped = this.#prepareSeal();
    const startedMs = performance.now();
    const result = await vm.capture({ stateFile, memoryFile, stayPaused, whileStopped });
    const takenMs = performance.now();
    const size = present(details.resources).memoryBytes;
    let { ranges } = result;
    if (result.since === 'start') {
      // A page drops out of such a set only when the guest has freed it, so it may as well become zeros.
      for (const range of ranges) this.#dirtySinceStart.add(range);
      ranges = this.#dirtySinceStart.ranges(size);
    }
    this.#memoryLayers.push({ path: memoryFile, ranges });

    const parts: Record<string, CapturedPart> = {
      memory: { size, inherits: !!this.#memoryParent, layers: this.#memoryLayers },
      state: wholeFile(stateFile),
    };
    for (const [part, path] of Object.entries(this.#bootFiles ?? {})) parts[part] = wholeFile(path);
    const capture = await this.#finish(details, parts);
    return [capture, { stopped: result.stoppedMs, vmm: takenMs - startedMs, serve: performance.now() - takenMs }];
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await this.context.mount.remove([this.diskFile]);
    await Promise.all(this.parents.map((parent) => parent?.[Symbol.asyncDispose]()));
  }

  /** Makes the next uppers now, so that the step which runs while the guest is stopped only swaps files. */
  #prepareSeal(): () => Promise<void> {
    if (this.#disks.length > 0 && !this.#parent && !this.#stagingFile) {
      throw badInput('foreign-disk', 'A disk read straight from a registry cannot be captured.', 'Build it first.');
    }
    const uppers = this.#newUppers();
    return () => this.context.mount.seal(this.diskFile, uppers);
  }

  async #finish(details: SnapshotDetails, parts: Record<string, CapturedPart>): Promise<Capture> {
    const { mount, snapshots, capturesDir } = this.context;
    const parent = this.#parent;
    const memoryParent = parts.memory && this.#memoryParent !== parent ? this.#memoryParent : undefined;
    const sealed = await mount.call('sealedLayers', this.diskFile);
    const all: Record<string, CapturedPart> = {};
    for (const [at, { part, size }] of this.#disks.entries()) {
      const layers = [...(this.#stagingFile ? [this.#stagingFile] : []), ...present(sealed[at])];
      all[part] = { size, inherits: !!parent, layers };
    }
    const kernelSource = parts.memory ? this.#memoryParent : this.#keepsKernel ? parent : undefined;
    for (const part of KERNEL_PARTS) {
      if (kernelSource?.has(part))
        all[part] = { size: present(kernelSource.partSizes[part]), inherits: true, layers: [] };
    }

    const id = newSnapshotId();
    const folder = join(capturesDir, id);
    let capture: Capture | undefined;
    try {
      const ids = { id, parentId: parent?.id ?? null, memoryParentId: memoryParent?.id };
      const manifest = writeCaptureFolder(
        folder,
        { ...ids, createdMs: Date.now(), details: { ...details, drives: this.#drives }, parts: { ...all, ...parts } },
        this.context.folder,
      );
      capture = await snapshots.serveCapture(folder, manifest, parent, memoryParent);
      await this.#adopt(capture, [...sealed.flat(), ...(parts.memory?.layers ?? []), ...(parts.state?.layers ?? [])]);
      return capture;
    } catch (error) {
      await (capture ? capture[Symbol.asyncDispose]() : removeFolder(folder));
      throw error;
    }
  }

  async #adopt(capture: Capture, merged: LayerFile[]): Promise<void> {
    const bases = this.#disks.map(({ part }) => capture.fileOf(part));
    await this.context.mount.rebase(this.diskFile, bases, capture.has('memory') ? modulesOf(capture) : undefined);
    const former = [this.#parent];
    this.#parent = capture.hold();
    this.#stagingFile = undefined;
    if (capture.has('memory')) {
      former.push(this.#memoryParent);
      this.#memoryParent = capture.hold();
      this.#memoryLayers = [];
      this.#bootFiles = undefined;
      this.#keepsKernel = true;
    }
    await Promise.all([
      ...former.map((parent) => parent?.[Symbol.asyncDispose]()),
      ...merged.map(({ path }) => rm(path)),
    ]);
  }

  #newUppers(): string[] {
    const paths = this.#disks.map(() => this.#newPath('upper'));
    for (const path of paths) writeFileSync(path, '', { mode: 0o600 });
    return paths;
  }

  #newPath(kind: string): string {
    return join(this.context.folder, `${kind}-${++this.#files}`);
  }
}

function modulesOf(memory: ServedSnapshot | undefined): ModulesSource | undefined {
  return memory?.has('modules') ? { file: memory.fileOf('modules') } : undefined;
}

function wholeFile(path: string): CapturedPart {
  const { size } = statSync(path);
  return { size, inherits: false, layers: [{ path, ranges: [{ offset: 0, length: size }] }] };
}
