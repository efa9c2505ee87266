// API keys on disk: a file for each key, which holds its hash.

import { createHash, randomBytes } from 'node:crypto';
import { readdirSync, readFileSync } from 'node:fs';
import { link, rename, rm, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import * as z from 'zod/mini';
import { localKeyPath, readLocalKey } from '../../client/index.js';
import {
  badInput,
  conflict,
  errorCode,
  errorMessage,
  ignoring,
  log,
  makeFolder,
  newNonce,
  notFound,
  type Settings,
} from '../../core/index.js';

/** Each may do all that those before it may. */
export const ROLES = ['read-only', 'user', 'admin'] as const;
export type Role = (typeof ROLES)[number];

const LOCAL_KEY_NAME = 'local';
const NAME_SHAPE = /^[a-z0-9][a-z0-9._-]{0,63}$/;
const SUFFIX = '.json';

const KeyFile = z.object({
  version: z.literal(1),
  role: z.enum(ROLES),
  sha256: z.string().check(z.regex(/^[0-9a-f]{64}$/)),
  createdAt: z.string(),
});

export type StoredKey = z.output<typeof KeyFile> & { name: string };
type KeyHome = Pick<Settings, 'dataDir'>;

/** A key is 160 random bits, so a fast hash is enough. */
export function hashOfKey(key: string): string {
  return createHash('sha256').update(key).digest('hex');
}

export function keysDirOf({ dataDir }: KeyHome): string {
  return join(dataDir, 'keys');
}

function pathOf(home: KeyHome, name: string): string {
  if (NAME_SHAPE.test(name)) return join(keysDirOf(home), name + SUFFIX);
  const hint = 'Use up to 64 lower-case letters, digits and ". _ -", with a letter or digit first.';
  throw badInput('bad-key-name', `${JSON.stringify(name)} cannot name a key.`, hint);
}

/** Others see the file whole or not at all. `link` refuses to replace one, and `rename` does. */
async function writePrivate(path: string, content: string, place: typeof link | typeof rename): Promise<void> {
  await makeFolder(join(path, '..'));
  const temporary = `${path}.${newNonce()}.tmp`;
  try {
    await writeFile(temporary, content, { mode: 0o600, flush: true });
    await place(temporary, path);
  } finally {
    await rm(temporary, { force: true });
  }
}

/** The shape is the only one that every E2B SDK accepts. */
function newKey(): string {
  return `e2b_${randomBytes(20).toString('hex')}`;
}

function storeHash(path: string, key: string, role: Role, place: typeof link): Promise<void> {
  const createdAt = new Date().toISOString();
  const file: z.output<typeof KeyFile> = { version: 1, role, sha256: hashOfKey(key), createdAt };
  return writePrivate(path, `${JSON.stringify(file)}\n`, place);
}

/** Gives the new key, which cannot be read back. */
export async function addKey(home: KeyHome, name: string, role: Role): Promise<string> {
  const key = newKey();
  try {
    if (name !== LOCAL_KEY_NAME) return await storeHash(pathOf(home, name), key, role, link).then(() => key);
  } catch (error) {
    if (errorCode(error) !== 'EEXIST') throw error;
  }
  throw conflict('key-exists', `The name ${name} is taken.`, 'Choose another.');
}

export async function revokeKey(home: KeyHome, name: string): Promise<void> {
  if (name === LOCAL_KEY_NAME) await rm(localKeyPath(home), { force: true });
  const isRemoved = await ignoring(
    ['ENOENT'],
    rm(pathOf(home, name)).then(() => true),
  );
  if (!isRemoved) throw notFound('key-not-found', `There is no key ${name}.`, 'Run snapyard key ls to see them.');
}

/** A file that cannot be read opens nothing, and does not lock the others out. */
export function listKeys(home: KeyHome): StoredKey[] {
  const read = <T>(path: string, parse: (path: string) => T[]): T[] => {
    try {
      return parse(path);
    } catch (error) {
      if (errorCode(error) !== 'ENOENT') log.warn(`${path} is ignored: ${errorMessage(error)}`);
      return [];
    }
  };
  return read(keysDirOf(home), (folder) => readdirSync(folder))
    .filter((file) => file.endsWith(SUFFIX))
    .sort()
    .flatMap((file) =>
      read(join(keysDirOf(home), file), (path) => [
        { name: file.slice(0, -SUFFIX.length), ...KeyFile.parse(JSON.parse(readFileSync(path, 'utf8'))) },
      ]),
    );
}

/** Makes this home's admin key, unless it has one or the settings give one. */
export async function ensureLocalKey(settings: KeyHome & Pick<Settings, 'apiKey'>): Promise<void> {
  if (settings.apiKey !== undefined) return;
  const kept = await readLocalKey(settings);
  if (kept && listKeys(settings).some(({ sha256 }) => sha256 === hashOfKey(kept))) return;
  const key = kept ?? newKey();
  if (!kept) await writePrivate(localKeyPath(settings), `${key}\n`, rename);
  await storeHash(pathOf(settings, LOCAL_KEY_NAME), key, 'admin', rename);
}
