import { once } from 'node:events';
import type { Command } from 'commander';
import { badInput } from '../../core/index.js';
import { archiveFiles, copyFiles, diffFiles, type ListedFile, listFiles, readFile, rowsOf } from '../../node/index.js';
import { addExamples, type Invocation } from '../action.js';
import { setNodeAction } from '../node-action.js';
import { printableLines, printableName } from '../output.js';
import { printRows } from '../print-rows.js';

const REF = 'a name, name:tag or snapshot id';
const CHANGE_LETTERS = { added: 'A', changed: 'C', removed: 'D' };

export function define(command: Command): void {
  command.description("look at the files on a snapshot's disk, with no VM, mount or root");
  addExamples(command, 'snapyard files ls app:v2 /etc', 'snapyard files diff app:v1 app:v2');
  defineList(command.command('ls'));
  defineCat(command.command('cat'));
  defineCopy(command.command('cp'));
  defineDiff(command.command('diff'));
}

async function write(output: string | Buffer, signal: AbortSignal): Promise<void> {
  signal.throwIfAborted();
  if (!process.stdout.write(output)) await once(process.stdout, 'drain', { signal });
}

async function writeRaw(chunks: AsyncIterable<Buffer>, { signal, isJson }: Invocation): Promise<void> {
  if (isJson) throw badInput('bad-usage', 'This writes raw bytes, not JSON.', 'Leave out --json.');
  for await (const chunk of chunks) await write(chunk, signal);
}

function cellsOf({ path, type, size, mode, uid, gid, modifiedAt, target }: ListedFile): string[] {
  const name = target === undefined ? path : `${path} -> ${target}`;
  return [type, mode.toString(8).padStart(4, '0'), `${uid}:${gid}`, String(size), modifiedAt, printableName(name)];
}

function defineList(command: Command): void {
  command
    .description('list a folder, or one file')
    .argument('<REF>', REF)
    .argument('[PATH]', 'by default, /')
    .option('-R, --recursive', 'list all that lies under it');
  addExamples(command, 'snapyard files ls app:v2 /app --recursive');

  setNodeAction(
    command,
    async (node, { signal, isJson }, ref: string, path: string | undefined, flags: { recursive?: boolean }) => {
      const header = ['TYPE', 'MODE', 'OWNER', 'SIZE', 'MODIFIED', 'PATH'];
      await printRows(rowsOf(listFiles(node, ref, { ...flags, path, signal })), isJson ? 'json' : { header, cellsOf });
    },
  );
}

function defineCat(command: Command): void {
  command.description('write a file to stdout').argument('<REF>', REF).argument('<PATH>', 'the file');
  addExamples(command, 'snapyard files cat app:v2 /etc/os-release');

  setNodeAction(command, (node, invocation, ref: string, path: string) =>
    writeRaw(readFile(node, ref, path, invocation), invocation),
  );
}

function defineCopy(command: Command): void {
  command
    .description('copy a file or a folder out, to where docker cp would put it')
    .argument('<REF>', REF)
    .argument('<PATH>', 'the file or folder')
    .argument('<DEST>', 'a new name, a folder to copy into, or - for a tar on stdout');
  addExamples(command, 'snapyard files cp app:v2 /app/results .');

  setNodeAction(command, async (node, invocation, ref: string, source: string, destination: string) => {
    if (destination === '-') return writeRaw(archiveFiles(node, ref, source, invocation), invocation);
    await copyFiles(node, ref, source, destination, invocation);
    invocation.print({ source, destination });
  });
}

function defineDiff(command: Command): void {
  command
    .description('show which files were added (A), changed (C) or removed (D)')
    .argument('<A>', REF)
    .argument('<B>', 'a later one')
    .argument('[PATH]', 'only this file or folder')
    .option('-p, --patch', 'print a unified diff of the text files');
  addExamples(command, 'snapyard files diff app:v1 app:v2', 'snapyard files diff app:v1 app:v2 /app --patch');

  setNodeAction(
    command,
    async (
      node,
      { signal, isJson },
      a: string,
      b: string,
      path: string | undefined,
      { patch }: { patch?: boolean },
    ) => {
      const changes = diffFiles(node, a, b, { path, patch, signal });
      if (isJson) return printRows(rowsOf(changes), 'json');
      for await (const { row, patchBytes } of changes) {
        if (!patch) await write(`${CHANGE_LETTERS[row.change]} ${printableName(row.path)}\n`, signal);
        else if (patchBytes)
          await write(process.stdout.isTTY ? printableLines(String(patchBytes)) : patchBytes, signal);
      }
    },
  );
}
