// RUN --mount. A cache may be large, so it is a folder on the disk, and what was there is moved away for the command.
import { posix } from 'node:path';
import { ignoring, present } from '../../core/index.js';
import type { Agent, GuestFiles, Machine, MountOptions } from '../../runtime/index.js';
import type { RunMount } from '../recipe/recipe.js';

type Undo = (files: GuestFiles) => Promise<unknown>;

export interface Mounting {
  mounts: readonly RunMount[];
  secrets: ReadonlyMap<string, Buffer>;
  workingDir: string | undefined;
}

/** Runs `command` with the mounts, and leaves no trace of them in the tree. */
export async function withMounts(
  { agent }: Machine,
  { mounts, secrets, workingDir }: Mounting,
  command: () => Promise<void>,
): Promise<void> {
  if (mounts.length === 0) return command();
  const undos: Undo[] = [];
  {
    await using files = await agent.files();
    // It stays, as it would without a mount.
    if (workingDir) await files.mkdir(workingDir, { parents: true });
    const mounter = new Mounter(agent, files, undos);
    const absolute = mounts.map((mount) => ({ ...mount, path: posix.resolve('/', workingDir ?? '', mount.path) }));
    for (const [index, mount] of absolute.sort((a, b) => a.path.length - b.path.length).entries())
      await mounter.add(mount, index, secrets);
    await mounter.finish();
  }
  await command();
  // What the command left running might still write there.
  await agent.quiesce();
  await agent.reopen();
  await using files = await agent.files();
  for (const undo of undos.reverse()) await undo(files);
}

class Mounter {
  readonly #readOnly: Buffer[] = [];
  readonly #mounted: string[] = [];

  constructor(
    private readonly agent: Agent,
    private readonly files: GuestFiles,
    private readonly undos: Undo[],
  ) {}

  async add(mount: RunMount, index: number, secrets: Mounting['secrets']): Promise<void> {
    const { files, undos } = this;
    if (mount.kind === 'tmpfs') return this.#mount(mount.path, true, { options: `size=${mount.sizeBytes ?? '50%'}` });
    if (mount.kind === 'bind') {
      const { source } = mount;
      undos.push((later) => later.remove(source, { recursive: true }));
      return this.#mount(mount.path, (await files.stat(source)).type === 'directory', { source }, mount.readOnly);
    }
    const isSecret = mount.kind === 'secret';
    // A cache inside another mount is one of its own, since the other may be read-only.
    const isBound = isSecret || this.#mounted.some((path) => mount.path.startsWith(`${path}/`));
    // /dev is in memory, which no step captures.
    const aside = isSecret ? `/dev/.snapyard-secret-${index}` : `/.snapyard-cache-${index}`;
    const place = isBound ? aside : await this.#emptyFolder(mount.path, index);
    if (isSecret) await files.write(place, present(secrets.get(mount.id)));
    else if (isBound) await files.mkdir(place);
    undos.push((later) => ignoring(['ENOENT'], later.remove(place, { recursive: true })));
    await files.chown(place, mount.uid, mount.gid);
    await files.chmod(place, mount.mode);
    if (isBound) await this.#mount(mount.path, !isSecret, { source: aside }, isSecret);
  }

  /** Only now, since other mounts may have needed a place inside them. */
  async finish(): Promise<void> {
    for (const place of this.#readOnly) {
      await this.agent.remount(place, true);
      this.undos.push(() => ignoring(['EINVAL', 'ENOENT'], this.agent.remount(place, false)));
    }
  }

  async #mount(path: string, isFolder: boolean, options: MountOptions, isReadOnly = false): Promise<void> {
    const place = isFolder ? (await this.#folder(path)).place : await this.#file(path);
    await this.agent.mount(place, options);
    this.#mounted.push(path);
    // Under /dev, it has gone with that mount.
    this.undos.push(() => ignoring(['EINVAL', 'ENOENT'], this.agent.unmount(place)));
    if (isReadOnly) this.#readOnly.push(place);
  }

  async #folder(path: string): Promise<{ place: Buffer; isNew: boolean }> {
    let [place, isNew]: [Buffer, boolean] = [Buffer.from('/'), false];
    for (const name of path.split('/').slice(1)) {
      const written = Buffer.concat([place, Buffer.from(`/${name}`)]);
      isNew = await this.files.mkdir(written, { parents: true });
      const real = await this.files.realPath(written);
      // A parent that the command put other files in is part of its result.
      if (isNew) this.undos.push((later) => ignoring(['ENOTEMPTY', 'ENOENT'], later.remove(real)));
      place = real;
    }
    return { place, isNew };
  }

  async #file(path: string): Promise<Buffer> {
    const { place: folder } = await this.#folder(posix.dirname(path));
    const place = Buffer.concat([folder, Buffer.from(`/${posix.basename(path)}`)]);
    if (await ignoring(['ENOENT'], this.files.lstat(place))) return place;
    await this.files.write(place, Buffer.alloc(0));
    this.undos.push((later) => ignoring(['ENOENT'], later.remove(place)));
    return place;
  }

  async #emptyFolder(path: string, index: number): Promise<Buffer> {
    const { place, isNew } = await this.#folder(path);
    if (isNew) return place;
    const asidePath = `/.snapyard-covered-${index}`;
    // Nothing can be moved out of another mount, and nothing there is the tree's.
    if (
      !(await ignoring(
        ['EXDEV'],
        this.files.rename(place, asidePath).then(() => true),
      ))
    )
      return place;
    await this.files.mkdir(place);
    this.undos.push(async (later) => {
      await later.mkdir(place, { parents: true });
      await later.rename(asidePath, place);
    });
    return place;
  }
}
