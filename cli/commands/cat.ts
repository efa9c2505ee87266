import { once } from 'node:events';
import type { Command } from 'commander';
import { streamPart, streamRange } from '../../cache/index.js';
import { badInput, isRegistryAddress, notFound, parseReference, parseSize } from '../../core/index.js';
import { openNode } from '../../node/index.js';
import { resolveSnapshot } from '../../repository/index.js';
import { addExamples, type Invocation, setAction } from '../action.js';
import { nameOf } from '../reference-name.js';

interface Options {
  offset?: number;
  length?: number;
}

export function define(command: Command): void {
  command
    .description('write a part to stdout, fetching only what is asked for')
    .argument('<REF>', 'a name, name:tag or snapshot id, or docker://IMAGE for an overlaybd image')
    .argument('<PART>', 'disk, memory, state, kernel or initrd')
    .option('--offset <SIZE>', 'where to start', parseSize)
    .option('--length <SIZE>', 'the most bytes to write', parseSize);
  addExamples(command, 'snapyard cat app:v2 disk --offset 1K --length 1K | xxd');

  setAction(command, async (invocation, ref: string, part: string, options: Options) => {
    const { signal, isJson } = invocation;
    if (isJson) throw badInput('bad-usage', 'cat writes raw bytes, not JSON.', 'Leave out --json.');
    for await (const chunk of (isRegistryAddress(ref) ? imageChunks : snapshotChunks)(invocation, ref, part, options)) {
      if (!process.stdout.write(chunk)) await once(process.stdout, 'drain', { signal });
    }
  });
}

async function* snapshotChunks(
  { settings, signal }: Invocation,
  ref: string,
  part: string,
  range: Options,
): AsyncGenerator<Buffer> {
  const reference = parseReference(ref);
  await using node = await openNode(settings);
  const { repository } = node;
  const cache = await node.cache();
  const record = await resolveSnapshot(repository, reference, signal);
  yield* streamPart(cache, record, part, { ...range, name: nameOf(reference), signal });
}

async function* imageChunks(
  { settings, signal }: Invocation,
  image: string,
  part: string,
  range: Options,
): AsyncGenerator<Buffer> {
  if (part !== 'disk')
    throw notFound('part-not-found', `An image has no part ${JSON.stringify(part)}.`, 'It has: disk.');
  const { openOverlaybdDisk } = await import('../../builder/index.js');
  await using disk = await openOverlaybdDisk(image, { settings, signal });
  yield* streamRange(disk, { ...range, signal });
}
