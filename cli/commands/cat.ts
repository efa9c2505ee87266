import { once } from 'node:events';
import type { Command } from 'commander';
import { streamPart } from '../../cache/index.js';
import { badInput, parseReference, parseSize } from '../../core/index.js';
import { openNodeCache } from '../../p2p/index.js';
import { openRepository, resolveSnapshot } from '../../repository/index.js';
import { addExamples, setAction } from '../action.js';
import { nameOf } from '../reference-name.js';

interface Options {
  offset?: number;
  length?: number;
}

export function define(command: Command): void {
  command
    .description('write a part to stdout, fetching only what is asked for')
    .argument('<REF>', 'a name, name:tag or snapshot id')
    .argument('<PART>', 'disk, memory, state, kernel or initrd')
    .option('--offset <SIZE>', 'where to start', parseSize)
    .option('--length <SIZE>', 'the most bytes to write', parseSize);
  addExamples(command, 'snapyard cat app:v2 disk --offset 1K --length 1K | xxd');

  setAction(command, async ({ settings, signal, isJson }, ref: string, part: string, { offset, length }: Options) => {
    if (isJson) throw badInput('bad-usage', 'cat writes raw bytes, not JSON.', 'Leave out --json.');
    const reference = parseReference(ref);
    await using repository = await openRepository(settings);
    await using cache = await openNodeCache(settings, repository);
    const record = await resolveSnapshot(repository, reference, signal);
    for await (const chunk of streamPart(cache, record, part, { offset, length, name: nameOf(reference), signal })) {
      if (!process.stdout.write(chunk)) await once(process.stdout, 'drain', { signal });
    }
  });
}
