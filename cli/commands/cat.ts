import { once } from 'node:events';
import type { Command } from 'commander';
import { type ByteRange, badInput, parseSize } from '../../core/index.js';
import { readPart } from '../../node/index.js';
import { addExamples } from '../action.js';
import { setNodeAction } from '../node-action.js';

export function define(command: Command): void {
  command
    .description('write a part to stdout, fetching only what is asked for')
    .argument('<REF>', 'a name, name:tag or snapshot id, or docker://IMAGE for an overlaybd image')
    .argument('<PART>', 'disk, memory, state, kernel, initrd or modules')
    .option('--offset <SIZE>', 'where to start', parseSize)
    .option('--length <SIZE>', 'the most bytes to write', parseSize);
  addExamples(command, 'snapyard cat app:v2 disk --offset 1K --length 1K | xxd');

  setNodeAction(command, async (node, { signal, isJson }, ref: string, part: string, range: Partial<ByteRange>) => {
    if (isJson) throw badInput('bad-usage', 'cat writes raw bytes, not JSON.', 'Leave out --json.');
    for await (const chunk of readPart(node, ref, part, range, signal)) {
      if (!process.stdout.write(chunk)) await once(process.stdout, 'drain', { signal });
    }
  });
}
