import { createReadStream } from 'node:fs';
import { readFile, stat } from 'node:fs/promises';
import { addAbortSignal } from 'node:stream';
import { legacyHookDecode as decodeText } from '@exodus/bytes/encoding-lite.js';
import { badInput, formatSize, ignoring, joinChunks, MiB, notFound, shortened } from '../core/index.js';
import { atEntry, type ImageList, type ListEntry } from '../node/index.js';

const MAX_LIST_BYTES = 256 * MiB;

/** Reads lines of `SOURCE NAME[:TAG]`. Only the text is kept, and `-` is standard input. */
export async function readListFile(path: string, signal: AbortSignal): Promise<ImageList> {
  const text = decodeText(await readBytes(path, signal));
  return { [Symbol.iterator]: () => entriesOf(text) };
}

async function readBytes(path: string, signal: AbortSignal): Promise<Buffer> {
  const checkSize = (bytes: number): void => {
    if (bytes > MAX_LIST_BYTES)
      throw badInput('bad-list', `The list is over ${formatSize(MAX_LIST_BYTES)}.`, 'Split it.');
  };
  if (path === '-') return joinChunks(addAbortSignal(signal, process.stdin), checkSize);
  const stats = await ignoring(['ENOENT', 'ENOTDIR'], stat(path));
  if (!stats || stats.isDirectory()) throw notFound('list-not-found', `There is no file ${path}.`, 'Check the path.');
  checkSize(stats.size);
  return stats.isFile() ? readFile(path, { signal }) : joinChunks(createReadStream(path, { signal }), checkSize);
}

function* entriesOf(text: string): Generator<ListEntry> {
  let number = 0;
  for (const [, line = ''] of text.matchAll(/([^\r\n]*)(?:\r\n?|\n|$)/g)) {
    const entry = entryOf(line.trim(), `line ${++number}`);
    if (entry) yield entry;
  }
}

/** The name is the last word, so a source may hold spaces. Only one that holds ` #` needs quotes. */
function entryOf(line: string, place: string): ListEntry | undefined {
  const quotedLength = /^(".*?"|'.*?')(?=\s|$)/.exec(line)?.[0].length ?? 0;
  const commentAt = line.slice(quotedLength).search(/(^|\s)#/);
  const content = commentAt < 0 ? line : line.slice(0, quotedLength + commentAt).trimEnd();
  if (content === '') return undefined;
  const nameAt = content.search(/\s\S+$/) + 1;
  if (nameAt <= quotedLength) {
    const fault = `${JSON.stringify(shortened(content))} is not a source and a name.`;
    throw atEntry(place, badInput('bad-list', fault, 'Write SOURCE NAME[:TAG], with spaces or a tab between them.'));
  }
  const unquoted = (word: string): string => word.replace(/^(["'])(.*)\1$/, '$2');
  return { source: unquoted(content.slice(0, nameAt).trimEnd()), name: unquoted(content.slice(nameAt)), place };
}
