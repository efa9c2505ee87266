// The service filesystem.Filesystem, apart from watching.
import { posix } from 'node:path';
import { z } from 'zod';
import { badRequest } from '../../../client/index.js';
import { errorCode, formatSize, ignoring, MiB, mapConcurrent, notFound } from '../../../core/index.js';
import type { FileStatus, GuestFiles } from '../../../runtime/index.js';
import { type Call, openFiles, type Route, resolvePath } from './call.js';
import { unary } from './connect-rpc.js';
import { Entries } from './entries.js';
import { ConnectError } from './failures.js';

/** A listing is one message, so it is held in memory. This is about 100,000 entries. */
const MAX_LISTING_BYTES = 32 * MiB;
const ENTRY_BYTES = 256;
const ENTRIES_IN_FLIGHT = 64;

const AtPath = z.object({ path: z.string().optional() });

interface Session {
  files: GuestFiles;
  entries: Entries;
  resolve(path: string | undefined): string;
}

function method<Schema extends z.ZodType>(
  schema: Schema,
  answer: (message: z.output<Schema>, session: Session) => Promise<object>,
): Route {
  return unary(schema, async (message, call: Call) => {
    await using files = await openFiles(call);
    const entries = new Entries(call.sandbox.agent, files);
    return await answer(message, { files, entries, resolve: (path) => resolvePath(call, files, path) });
  });
}

/** Depth first and by name. Links to directories are listed and not entered. */
async function listDirectory({ files, entries }: Session, root: string, depth: number): Promise<object[]> {
  let listingBytes = 0;
  const spend = (bytes: number): void => {
    listingBytes += bytes;
    if (listingBytes <= MAX_LISTING_BYTES) return;
    throw badRequest(`The listing of ${root} is over ${formatSize(MAX_LISTING_BYTES)}. List less at a time.`);
  };
  const found: Array<{ path: string; status: FileStatus }> = [];
  const walk = async (directory: string, depthLeft: number): Promise<void> => {
    const children: typeof found = [];
    for await (const status of files.list(directory)) {
      const path = posix.join(directory, status.name.toString());
      spend(ENTRY_BYTES + path.length + status.linkTarget.length);
      children.push({ path, status });
    }
    for (const child of children.sort((a, b) => (a.path < b.path ? -1 : 1))) {
      found.push(child);
      if (child.status.type !== 'directory' || depthLeft <= 1) continue;
      await ignoring(['ENOENT', 'ENOTDIR'], walk(child.path, depthLeft - 1));
    }
  };
  await walk(root, depth);
  return mapConcurrent(found, ENTRIES_IN_FLIGHT, async ({ path, status }) => {
    const entry = await entries.describe(path, status);
    spend(Math.max(0, JSON.stringify(entry).length - ENTRY_BYTES - path.length));
    return entry;
  });
}

/** An empty path would mean the working directory, which nobody means to move or remove. */
const RequiredPath = z.string().min(1);

export const FILESYSTEM_ROUTES: Record<string, Route> = {
  'POST /filesystem.Filesystem/Stat': method(AtPath, async ({ path }, { entries, resolve }) => {
    const entry = await ignoring(['ENOTDIR'], entries.describe(resolve(path)));
    if (!entry) throw notFound('ENOENT', `A parent of ${resolve(path)} is not a directory.`, 'Check the path.');
    return { entry };
  }),

  'POST /filesystem.Filesystem/ListDir': method(
    AtPath.extend({ depth: z.uint32().default(1) }),
    async ({ path, depth }, session) => ({ entries: await listDirectory(session, session.resolve(path), depth) }),
  ),

  'POST /filesystem.Filesystem/MakeDir': method(AtPath, async (message, { files, entries, resolve }) => {
    const path = resolve(message.path);
    const isNew = await files.mkdir(path, { parents: true }).catch((error: unknown) => {
      throw errorCode(error) === 'EEXIST' ? badRequest(`${path} exists and is not a directory.`) : error;
    });
    if (!isNew) throw new ConnectError('already_exists', `The directory ${path} already exists.`);
    return { entry: await entries.describe(path) };
  }),

  'POST /filesystem.Filesystem/Move': method(
    z.object({ source: RequiredPath, destination: RequiredPath }),
    async (message, { files, entries, resolve }) => {
      const [source, destination] = [resolve(message.source), resolve(message.destination)];
      await files.lstat(source);
      await files.mkdir(posix.dirname(destination), { parents: true });
      await files.rename(source, destination);
      return { entry: await entries.describe(destination) };
    },
  ),

  'POST /filesystem.Filesystem/Remove': method(
    z.object({ path: RequiredPath }),
    async ({ path }, { files, resolve }) => {
      await ignoring(['ENOENT', 'ENOTDIR'], files.remove(resolve(path), { recursive: true }));
      return {};
    },
  ),
};
