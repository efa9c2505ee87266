// What no snapshot is made of: the state of commits and prunes, and derived data.

import { crc32 } from 'node:zlib';
import { forEachConcurrent } from '../../core/index.js';
import {
  CONDEMNED_LIST,
  type DocumentFormat,
  decodeHotSetHead,
  hotSetHeadBytes,
  INDEX_ENTRY,
  malformed,
  OUTCOME,
  SKETCH,
  SKETCH_ENTRY,
} from '../../formats/index.js';
import { readRound } from '../handshake/round.js';
import { condemnedListKey, PREFIXES, parseSnapshotKey, ROUND_KEY } from '../keys.js';
import type { Repository } from '../repository.js';
import { CONCURRENT_READS } from '../spill/memo.js';
import type { Scan } from '../spill/scan.js';
import { getDocument, getVerified } from '../verified-read.js';
import type { Findings } from './findings.js';
import { isChosen, type Reading } from './reading.js';

export async function checkHandshake(repository: Repository, findings: Findings, signal?: AbortSignal): Promise<void> {
  const { backend } = repository;
  await findings.attempt(ROUND_KEY, async () => {
    const { round, version } = await readRound(repository, signal);
    if (!round || (await getDocument(backend, condemnedListKey(round.condemned.id), CONDEMNED_LIST, signal))) return;
    if ((await readRound(repository, signal)).version === version) throw malformed('prune round', 'has lost its list');
  });
  await forEachConcurrent(backend.list(PREFIXES.outcomes, { signal }), CONCURRENT_READS, ({ key }) =>
    findings.attempt(key, () => getDocument(backend, key, OUTCOME, signal)),
  );
}

export async function checkDerived(scan: Scan, reading: Reading, findings: Findings): Promise<void> {
  const { repository, signal } = scan;
  const { backend, world } = repository;
  const isRead = (key: string): boolean => isChosen(reading, key, world);
  const besideRecords = scan.inPhase('Checking hot sets', await scan.list(PREFIXES.snapshots));
  await forEachConcurrent(besideRecords, 4, async ([key]) => {
    const kind = parseSnapshotKey(key)?.kind;
    if ((kind !== 'hot' && kind !== 'sketch') || !isRead(key)) return;
    if (kind === 'hot') await checkHotSet(repository, key, findings, signal);
    else await findings.attempt(key, () => getDocument(backend, key, SKETCH, signal));
  });
  const checkAll = <T>(prefix: string, format: DocumentFormat<T>): Promise<void> =>
    forEachConcurrent(
      scan.inPhase('Checking the index', backend.list(prefix, { signal })),
      CONCURRENT_READS,
      async ({ key }) => {
        if (isRead(key)) await findings.attempt(key, () => getDocument(backend, key, format, signal));
      },
    );
  await checkAll(PREFIXES.index, INDEX_ENTRY);
  await checkAll(PREFIXES.sketches, SKETCH_ENTRY);
}

export async function checkHotSet(
  { backend }: Repository,
  key: string,
  findings: Findings,
  signal?: AbortSignal,
): Promise<void> {
  await findings.attempt(key, () => getVerified(backend, key, verifyHotSet, { signal }));
}

function verifyHotSet(bytes: Buffer): void {
  let at = hotSetHeadBytes(bytes);
  for (const { length, checksum } of decodeHotSetHead(bytes).entries) {
    if (crc32(bytes.subarray(at, at + length)) !== checksum)
      throw malformed('hot set', 'has an entry that fails its checksum');
    at += length;
  }
}
