// RUN --mount=type=cache, by file calls: what the folder held is moved away for the command, and back after it.
import { posix } from 'node:path';
import { ignoring } from '../../core/index.js';
import type { GuestFiles, Machine } from '../../runtime/index.js';
import type { CacheFolder } from '../recipe/recipe.js';

type Undo = (files: GuestFiles) => Promise<unknown>;

/** Runs `command` with each folder empty, and leaves the tree as if they had been mounts. */
export async function withCacheFolders(
  { agent }: Machine,
  folders: readonly CacheFolder[],
  workingDir: string | undefined,
  command: () => Promise<void>,
): Promise<void> {
  if (folders.length === 0) return command();
  const undos: Undo[] = [];
  {
    await using files = await agent.files();
    const absolute = folders.map((folder) => ({ ...folder, path: posix.resolve('/', workingDir ?? '', folder.path) }));
    for (const [index, folder] of absolute.sort((a, b) => a.path.length - b.path.length).entries()) {
      undos.push(...(await makeEmpty(files, folder, `/.snapyard-covered-${index}`)));
    }
  }
  await command();
  // What the command left running might still write there.
  await agent.quiesce();
  await agent.reopen();
  await using files = await agent.files();
  for (const undo of undos.reverse()) await undo(files);
}

async function makeEmpty(files: GuestFiles, { path, mode, uid, gid }: CacheFolder, asidePath: string): Promise<Undo[]> {
  const undos: Undo[] = [];
  let [place, isNew]: [Buffer, boolean] = [Buffer.from('/'), false];
  for (const name of path.split('/').slice(1)) {
    const written = Buffer.concat([place, Buffer.from(`/${name}`)]);
    isNew = await files.mkdir(written, { parents: true });
    const real = await files.realPath(written);
    // A parent that the command put other files in is part of its result.
    if (isNew) undos.push((later) => ignoring(['ENOTEMPTY', 'ENOENT'], later.remove(real)));
    place = real;
  }
  if (!isNew) {
    await files.rename(place, asidePath);
    await files.mkdir(place);
    undos.push(async (later) => {
      await later.mkdir(place, { parents: true });
      await later.rename(asidePath, place);
    });
  }
  await files.chown(place, uid, gid);
  await files.chmod(place, mode);
  return [...undos, (later) => ignoring(['ENOENT'], later.remove(place, { recursive: true }))];
}
