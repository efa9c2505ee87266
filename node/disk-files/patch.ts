import type { StructuredPatch, StructuredPatchHunk } from 'diff';
import { formatSize, joinChunks, lazyPackage, MiB } from '../../core/index.js';
import {
  type ByteString,
  type DiskInode,
  denseContent,
  type FileSystem,
  fromByteString,
  type Pair,
} from '../../formats/index.js';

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

/** A unified diff for `patch -p1`, or one line that says why there is none. Undefined when no content differs. */
export async function patchOf(
  { path, before, after }: Pair,
  fileSystems: readonly [before: FileSystem, after: FileSystem],
): Promise<ByteString | undefined> {
  const quoted = JSON.stringify(path);
  if ([before, after].some((inode) => inode?.type === 'file' && inode.size > MAX_PATCHED_BYTES)) {
    return `File ${quoted} has changed, and is over ${formatSize(MAX_PATCHED_BYTES)}\n`;
  }
  const [was, is] = await Promise.all([contentOf(fileSystems[0], before), contentOf(fileSystems[1], after)]);
  if (was === is) return undefined;
  if (was.includes('\0') || is.includes('\0')) return `Binary file ${quoted} differs\n`;
  const nameOn = (side: string, inode: DiskInode | undefined): string =>
    inode?.type === 'file' ? side + fromByteString(path) : '/dev/null';
  const { formatPatch, FILE_HEADERS_ONLY } = diffLibrary();
  // A name that holds a space must end with a tab, which is written only before a header.
  const header = path.includes(' ') ? ' ' : undefined;
  const names = {
    oldFileName: nameOn('a', before),
    newFileName: nameOn('b', after),
    oldHeader: header,
    newHeader: header,
  };
  return formatPatch({ ...names, hunks: await hunksBetween(was, is) }, FILE_HEADERS_ONLY);
}
