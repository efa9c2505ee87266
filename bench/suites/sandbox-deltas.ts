// What a sandbox's commit would gain from deltas against its parent, which it does not write, and what they would cost.
import { join } from 'node:path';
import { Cleanup, loadSettings, parseRefName, present } from '../../core/index.js';
import { distinctPacks } from '../../formats/index.js';
import {
  type CommitRequest,
  commitSnapshot,
  type FindLikenesses,
  fetchSegment,
  openFileSource,
  openRepository,
  resolveSnapshot,
} from '../../repository/index.js';
import { buildPythonTemplate, exportLocally, type LocalFiles } from '../guests.js';
import { type BenchContext, runSnapyard } from '../measure.js';
import { ServedNode } from '../served-node.js';

const MB = 1e6;
const WORK = 'import json, argparse, unittest; open("/result.json", "w").write(json.dumps(list(range(50000))))';

/** Gives the bytes added, and those that a cold node reads for them, bases included. */
async function commitAgain(
  repo: string,
  name: string,
  files: LocalFiles,
  withDeltas: boolean,
): Promise<[number, number]> {
  await using cleanup = new Cleanup();
  const repository = cleanup.use(await openRepository(loadSettings({ repo }, {})));
  const parent = await resolveSnapshot(repository, parseRefName(name));
  const request: CommitRequest = { parent, parts: {}, likenesses: {} };
  for (const [part, path] of Object.entries(files)) {
    request.parts[part] = cleanup.use(await openFileSource(path));
    const map = present(parent.parts[part]);
    const samePages: FindLikenesses = async (positions) => [
      { map, stretches: positions.map((first) => ({ first, end: first + 1 })) },
    ];
    if (withDeltas) present(request.likenesses)[part] = samePages;
  }
  const { record, addedBytes } = await commitSnapshot(repository, request);
  const segments = await Promise.all(
    Object.values(record.parts).flatMap((map) => map.segments.map((ref) => fetchSegment(repository, ref))),
  );
  const baseLengths = new Map<string, number>();
  for (const ref of distinctPacks(segments.flatMap(({ packs }) => packs)))
    for (const { pack, index } of (await repository.packs.table(ref)).frames.flatMap(({ bases }) => bases ?? []))
      baseLengths.set(`${pack.id} ${index}`, present((await repository.packs.table(pack)).frames[index]).length);
  return [addedBytes / MB, [...baseLengths.values()].reduce((a, b) => a + b, addedBytes) / MB];
}

export async function run(context: BenchContext): Promise<void> {
  const template = await buildPythonTemplate(context);
  {
    await using node = await ServedNode.start(template);
    const id = await node.create();
    for (const name of ['before', 'after']) {
      await node.exec(id, 'python3', '-c', WORK);
      await node.client.snapshot(id, { name });
    }
  }
  const files = await exportLocally({ ...template, name: 'after' });
  const measureWay = async (withDeltas: boolean): Promise<[number, number]> => {
    const repo = join(context.scratchDir, `deltas-${withDeltas}`);
    await runSnapyard(template.home, ['copy', 'before', '--to', repo]);
    return commitAgain(repo, 'before', files, withDeltas);
  };
  const [ours, today] = [await measureWay(true), await measureWay(false)];
  for (const [at, measure] of [
    "A sandbox's snapshot after one command, if it had deltas",
    'Read for its new pages on a cold node',
  ].entries())
    context.report({
      measure,
      unit: 'MB',
      ours: present(ours[at]),
      peer: { name: 'as it is stored', value: present(today[at]) },
    });
}
