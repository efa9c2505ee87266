import { createReadStream } from 'node:fs';
import { homedir } from 'node:os';
import { buffer } from 'node:stream/consumers';
import { badInput, errorMessage, formatSize, KiB } from '../core/index.js';

/** As in Docker. */
const MAX_SECRET_BYTES = 500 * KiB;
const HINT = 'Write id=ID,src=FILE or id=ID,env=VARIABLE.';

/** Reads the values of a repeated `--secret`. With only an id, it is the variable of that name, or else the file. */
export async function readSecrets(entries: readonly string[] = []): Promise<Map<string, Buffer>> {
  const secrets = new Map<string, Buffer>();
  for (const entry of entries) {
    const {
      id,
      type,
      src,
      source = src,
      env,
      ...rest
    } = Object.fromEntries(entry.split(',').map((option) => option.split(/=(.*)/s, 2)));
    // The entry is not shown, in case it is the secret itself.
    if (!id || Object.keys(rest).length > 0)
      throw badInput('bad-secret', 'A --secret has no id, or an unknown option.', HINT);
    const isVariable =
      type === 'env' || env !== undefined || (type === undefined && source === undefined && id in process.env);
    const content = isVariable ? fromVariable(id, env ?? source ?? id) : await fromFile(id, source ?? id);
    if (content.length > MAX_SECRET_BYTES)
      throw badInput(
        'bad-secret',
        `The secret ${id} is over ${formatSize(MAX_SECRET_BYTES)}.`,
        'Bind larger files from a stage.',
      );
    secrets.set(id, content);
  }
  return secrets;
}

function fromVariable(id: string, name: string): Buffer {
  const value = process.env[name];
  if (value === undefined)
    throw badInput('bad-secret', `The variable ${name} of the secret ${id} is not set.`, 'Export it.');
  return Buffer.from(value);
}

function fromFile(id: string, path: string): Promise<Buffer> {
  // A shell leaves a tilde after `src=` as it is.
  return buffer(createReadStream(path.replace(/^~(?=\/)/, homedir), { end: MAX_SECRET_BYTES })).catch(
    (error: unknown) => {
      throw badInput('bad-secret', `The secret ${id} cannot be read: ${errorMessage(error)}.`, HINT);
    },
  );
}
