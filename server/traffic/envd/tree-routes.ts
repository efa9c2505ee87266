// The guest's side of `sandbox cp`. E2B's protocol has no way to carry modes, links or times.

import {
  badRequest,
  decodeTree,
  EntryName,
  type Envelope,
  encodeTree,
  FLAGS,
  readEnvelopes,
  type TreeEntry,
  type TreeItem,
  writeWithBackPressure,
} from '../../../client/index.js';
import { ChunkList, errorCode, ignoring, joinName, KiB, pathOfRoot, present, TaskGroup } from '../../../core/index.js';
import type { DirectoryEntry, FileStatus, GuestFiles } from '../../../runtime/index.js';
import { bodyOf } from '../../http/plain-http.js';
import { type Call, openFiles, resolvePath } from './call.js';
import { beginStream, endStream } from './connect-rpc.js';

/** Files up to this size go whole, many at a time, so that each does not cost a round trip. */
const SMALL_FILE_BYTES = 64 * KiB;
const READS_AHEAD = 32;
const WRITES_IN_FLIGHT = 128;
/** Bounds the entries that a walk holds: those of the directories that it is in. */
const MAX_HELD_ENTRIES = 500_000;

function entryOf(status: FileStatus, name: string, depth: number): TreeEntry {
  const { type, mode, modifiedNs, linkTarget } = status;
  return {
    type: type === 'file' || type === 'directory' || type === 'symlink' ? type : 'other',
    name,
    depth,
    mode,
    modifiedMs: Math.min(Math.max(0, Number(modifiedNs / 1_000_000n)), 8e15),
    target: type === 'symlink' ? linkTarget.toString('latin1') : undefined,
  };
}

/** Starts reading now. Undefined when the file is not small after all, or cannot be read: it is then read in turn. */
function readAhead(
  files: GuestFiles,
  path: Buffer,
  { type, size }: FileStatus,
): Promise<Buffer | undefined> | undefined {
  if (type !== 'file' || size > SMALL_FILE_BYTES) return undefined;
  return files.readFile(path, SMALL_FILE_BYTES).catch(() => undefined);
}

async function* walk(files: GuestFiles, directory: Buffer, depth: number, heldAbove: number): AsyncGenerator<TreeItem> {
  const children: DirectoryEntry[] = [];
  for await (const child of files.list(directory)) {
    if (heldAbove + children.push(child) > MAX_HELD_ENTRIES) throw badRequest(`${directory} has too many entries.`);
  }
  const pathOf = (child: DirectoryEntry): Buffer => joinName(directory, child.name.toString('latin1'));
  const others = children.filter((child) => child.type !== 'directory');
  while (others.length > 0) {
    const batch = others.splice(-READS_AHEAD);
    const contents = await Promise.all(batch.map((child) => readAhead(files, pathOf(child), child)));
    for (const [index, child] of batch.entries()) {
      const whole = contents[index];
      const content = whole ? [whole] : child.type === 'file' ? files.read(pathOf(child)) : undefined;
      yield { ...entryOf(child, child.name.toString('latin1'), depth), content };
    }
  }
  for (const child of children.filter(({ type }) => type === 'directory')) {
    yield entryOf(child, child.name.toString('latin1'), depth);
    yield* walk(files, pathOf(child), depth + 1, heldAbove + children.length);
  }
}

/** GET /snapyard/tree?path= */
export async function sendTree(call: Call): Promise<void> {
  await using files = await openFiles(call);
  const asked = call.query.get('path') ?? '';
  const path = resolvePath(call, files, asked);
  const root = await files.lstat(/\/\.?$/.test(asked) ? `${path}/` : path);
  async function* items(): AsyncGenerator<TreeItem> {
    yield { ...entryOf(root, 'root', 0), content: root.type === 'file' ? files.read(path) : undefined };
    if (root.type === 'directory') yield* walk(files, Buffer.from(path), 1, 0);
  }
  beginStream(call.response);
  for await (const bytes of encodeTree(items())) await writeWithBackPressure(call.response, bytes, call.signal);
  endStream(call.response);
}

async function* untilEnd(envelopes: AsyncIterable<Envelope>): AsyncGenerator<Envelope, void> {
  for await (const envelope of envelopes) {
    if (envelope.flag === FLAGS.end) return;
    yield envelope;
  }
  throw badRequest('The copy is cut off.');
}

/** The whole of a small file, or else a stream of all of it. */
async function gather(content: TreeItem['content'] = []): Promise<Buffer | AsyncIterable<Buffer>> {
  const rest = (async function* () {
    yield* content;
  })();
  const start = new ChunkList();
  while (start.bytes <= SMALL_FILE_BYTES) {
    const { done, value } = await rest.next();
    if (done) return start.take();
    start.push(value);
  }
  return (async function* () {
    yield start.take();
    yield* rest;
  })();
}

async function destinationOf(call: Call, files: GuestFiles): Promise<Parameters<typeof pathOfRoot>[2]> {
  const asked = call.query.get('path') ?? '';
  const path = resolvePath(call, files, asked);
  const found = await ignoring(['ENOENT'], files.stat(path));
  const holds = found === undefined ? 'nothing' : found.type === 'directory' ? 'directory' : 'other';
  return { path, holds, endsInSlash: asked.endsWith('/') };
}

async function replaceWithLink(files: GuestFiles, target: Buffer, path: Buffer): Promise<void> {
  try {
    await files.symlink(target, path);
  } catch (error) {
    if (errorCode(error) !== 'EEXIST') throw error;
    await files.remove(path);
    await files.symlink(target, path);
  }
}

/** POST /snapyard/tree?path=&name= */
export async function receiveTree(call: Call): Promise<void> {
  const sourceName = call.query.get('name') ?? undefined;
  if (!EntryName.optional().safeParse(sourceName).success) throw badRequest('"name" must be one segment of a path.');
  await using files = await openFiles(call);
  const destination = await destinationOf(call, files);
  const writes = new TaskGroup(WRITES_IN_FLIGHT);
  const setTime = (path: Buffer, { modifiedMs }: TreeEntry): Promise<void> =>
    files.utimes(path, BigInt(modifiedMs) * 1_000_000n);
  const open: Array<{ path: Buffer; entry: TreeEntry; isNew: Promise<boolean> }> = [];
  const leaveTo = async (depth: number): Promise<void> => {
    for (const { path, entry, isNew } of open.splice(depth))
      await writes.start(async () => (await isNew) && setTime(path, entry));
  };

  for await (const item of decodeTree(untilEnd(readEnvelopes(bodyOf(call.request))))) {
    await leaveTo(item.depth);
    const path =
      item.depth === 0 ? pathOfRoot(item, sourceName, destination) : joinName(present(open.at(-1)).path, item.name);
    if (item.type === 'directory') {
      // Only the root's parent could be missing, and that is an error.
      const parents = item.depth > 0 || destination.holds === 'directory';
      await writes.start(() => {
        const isNew = files.mkdir(path, { mode: item.mode, parents });
        open.push({ path, entry: item, isNew });
        return isNew;
      });
    } else if (item.type === 'symlink') {
      await writes.start(() => replaceWithLink(files, Buffer.from(item.target ?? '', 'latin1'), path));
    } else if (item.type === 'file') {
      const content = await gather(item.content);
      const write = (): Promise<void> =>
        files.write(path, content, { mode: item.mode, replace: true }).then(() => setTime(path, item));
      await (Buffer.isBuffer(content) ? writes.start(write) : write());
    }
  }
  await leaveTo(0);
  await writes.finish();
  endStream(call.response);
}
