// How the commands of a home find its daemon, and the one key that they send it.

import { readFile, rename, rm, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { z } from 'zod';
import { badInput, errorMessage, ignoring, makeFolder, type Settings, unavailable } from '../../core/index.js';
import { jsonAs } from '../wire/messages.js';

const Announcement = z.object({ version: z.literal(1), url: z.string(), certificate: z.string().optional() });

export interface ServerAddress {
  url: string;
  apiKey: string | undefined;
  /** Certificates to trust, in place of the system's. */
  ca: Buffer | undefined;
}

function pathOf({ stateDir }: Settings): string {
  return join(stateDir, 'daemon.json');
}

/** Disposing of it takes the address back. */
export async function announceDaemon(settings: Settings, url: string): Promise<AsyncDisposable> {
  const path = pathOf(settings);
  await makeFolder(settings.stateDir);
  await writeFile(`${path}.new`, JSON.stringify({ version: 1, url, pid: process.pid, certificate: settings.tlsCert }));
  await rename(`${path}.new`, path);
  return { [Symbol.asyncDispose]: () => rm(path, { force: true }) };
}

export function localKeyPath({ dataDir }: Pick<Settings, 'dataDir'>): string {
  return join(dataDir, 'api-key');
}

export async function readLocalKey(home: Pick<Settings, 'dataDir'>): Promise<string | undefined> {
  return (await ignoring(['ENOENT'], readFile(localKeyPath(home), 'utf8')))?.trim() || undefined;
}

export async function findServer(settings: Settings): Promise<ServerAddress> {
  const local = jsonAs(Announcement, await ignoring(['ENOENT'], readFile(pathOf(settings), 'utf8')));
  const written = settings.server ?? local?.url;
  if (written === undefined) {
    throw unavailable('no-daemon', 'No daemon is running here.', 'Start one with snapyard serve, or give --server.');
  }
  const parsed = URL.parse(written.includes('://') ? written : `http://${written}`);
  if (!parsed || !/^https?:$/.test(parsed.protocol) || parsed.username || parsed.password) {
    throw badInput('bad-server', '--server is not the address of a server.', 'Write http://HOST:PORT, or https://.');
  }
  const url = parsed.origin + parsed.pathname.replace(/\/+$/, '');
  const isOwn = parsed.origin === URL.parse(local?.url ?? '')?.origin;
  // This home's key is an admin's, so it never leaves the machine unasked.
  const isHere = isOwn || /^(localhost|127(\.\d+){3}|\[::1\])$/.test(parsed.hostname);
  const apiKey = settings.apiKey ?? (isHere ? await readLocalKey(settings) : undefined);
  if (apiKey !== undefined && !/^[!-~]+$/.test(apiKey)) {
    throw badInput('bad-api-key', 'The API key holds a space or an odd character.', 'Check SNAPYARD_API_KEY.');
  }
  const caFile = settings.serverCa ?? (isOwn ? local?.certificate : undefined);
  try {
    return { url, apiKey, ca: caFile === undefined ? undefined : await readFile(caFile) };
  } catch (error) {
    throw badInput('bad-tls', `The certificate cannot be read (${errorMessage(error)}).`, 'Check --server-ca.');
  }
}
