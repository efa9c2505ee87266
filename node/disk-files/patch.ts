import type { StructuredPatch, StructuredPatchHunk } from 'diff';
import { formatSize, joinChunks, lazyPackage, MiB } from '../../core/index.js';
import { type ByteString, type DiskInode, denseContent, type FileSystem, type Pair } from '../../formats/index.js';

const diffLibrary = lazyPackage<typeof import('diff')>('diff');

const MAX_PATCHED_BYTES = MiB;
/** Finding the fewest changed lines takes quadratic time. Past these, all lines are replaced. */
const SEARCH_LIMITS = { maxEditLength: 1000, timeout: 5000 };
const CONTEXT_LINES = 3;

/** Empty unless it is a regular file. */
async function contentOf(fileSystem: FileSystem, inode: DiskInode | undefined): Promise<ByteString> {
  return inode?.type === 'file' ? (await joinChunks(denseContent(fileSystem.dataOf(inode)))).toString('latin1') : '';
}

function hunkReplacing(before: ByteString, after: ByteString): StructuredPatchHunk {
  const [oldLines, newLines] = [before.match(/[^\n]*\n|[^\n]+/g) ?? [], after.match(/[^\n]*\n|[^\n]+/g) ?? []];
  const marked = (sign: string, lines: string[]): string[] =>
    lines.flatMap((line) =>
      line.endsWith('\n') ? sign + line.slice(0, -1) : [sign + line, '\\ No newline at end of file'],
    );
  const lines = [...marked('-', oldLines), ...marked('+', newLines)];
  return { oldStart: 1, oldLines: oldLines.length, newStart: 1, newLines: newLines.length, lines };
}

async function hunksBetween(before: ByteString, after: ByteString): Promise<StructuredPatchHunk[]> {
  if (before === '' || after === '') return [hunkReplacing(before, after)];
  // With a callback it works in steps, and leaves the event loop free between them.
  const found = await new Promise<StructuredPatch | undefined>((callback) => {
    diffLibrary().structuredPatch('', '', before, after, '', '', {
      context: CONTEXT_LINES,
      ...SEARCH_LIMITS,
      callback,
    });
  });
  return found?.hunks ?? [hunkReplacing(before, after)];
}

/** In C's notation, as git writes a name and `patch` reads it. */
function quoteBytes(name: ByteString): string {
  const octal = (byte: string): string => `\\${byte.charCodeAt(0).toString(8).padStart(3, '0')}`;
  return `"${name.replace(/["\\]/g, '\\$&').replace(/[^ -~]/g, octal)}"`;
}

function headerName(name: ByteString, inode: DiskInode | undefined): string {
  if (inode?.type !== 'file') return '/dev/null';
  if (/[^ -~]|["\\]| $/.test(name)) return quoteBytes(name);
  // Only a tab tells where a name with a space ends.
  return name.includes(' ') ? `${name}\t` : name;
}

/** A unified diff for `patch -p1`, or one line that says why there is none. Undefined when no content differs. */
export async function patchOf(
  { path, before, after }: Pair,
  fileSystems: readonly [before: FileSystem, after: FileSystem],
): Promise<ByteString | undefined> {
  const quoted = quoteBytes(path);
  if ([before, after].some((inode) => inode?.type === 'file' && inode.size > MAX_PATCHED_BYTES)) {
    return `File ${quoted} has changed, and is over ${formatSize(MAX_PATCHED_BYTES)}\n`;
  }
  const [was, is] = await Promise.all([contentOf(fileSystems[0], before), contentOf(fileSystems[1], after)]);
  if (was === is) return undefined;
  if (was.includes('\0') || is.includes('\0')) return `Binary file ${quoted} differs\n`;
  const { formatPatch, OMIT_HEADERS } = diffLibrary();
  // The library would encode the names as UTF-8, which not every name is.
  const unnamed = { oldFileName: '', newFileName: '', oldHeader: undefined, newHeader: undefined };
  const hunks = formatPatch({ ...unnamed, hunks: await hunksBetween(was, is) }, OMIT_HEADERS);
  return `--- ${headerName(`a${path}`, before)}\n+++ ${headerName(`b${path}`, after)}\n${hunks}`;
}
