import { mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { newSnapshotId, PAGE_BYTES, type Settings } from '../../core/index.js';
import { openNode } from '../../node/index.js';
import { readSandboxRecord } from '../../repository/index.js';
import { Orchestrator } from '../../runtime/index.js';
import { syncCaptureFolder, writeCaptureFolder } from '../../runtime/machine/capture-folder.js';
import { currentBootId } from '../../runtime/machine/durability.js';
import { NodeFolder } from '../../runtime/sandbox/node-folder.js';
import { decodeData } from '../../runtime/sandbox/stored.js';
import { CAPTURED, DETAILS, PARTS, SANDBOX_ID } from './stored-content.js';

/** Takes the stored sandbox, writes the capture and the note of a later pause, and gives the node's folder. It needs root. */
export async function leaveUncommittedPause(settings: Settings) {
  await using storage = await openNode({ ...settings, warmPool: 0 });
  {
    await using owner = await Orchestrator.open(storage);
    await owner.take(SANDBOX_ID);
  }
  const data = decodeData(SANDBOX_ID, (await readSandboxRecord(storage.repository, SANDBOX_ID))!);
  await using folder = await NodeFolder.open(settings, storage.repository.backend.location);

  const machine = join(settings.stateDir, 'machine');
  mkdirSync(machine);
  function part(name: string, bytes: Buffer, changed?: { offset: number; length: number }) {
    const path = join(machine, name);
    writeFileSync(path, bytes);
    const ranges = [changed ?? { offset: 0, length: bytes.length }];
    return { size: bytes.length, inherits: changed !== undefined, layers: [{ path, ranges }] };
  }
  const [{ disk }, memory] = [PARTS.paused(), Buffer.alloc(PARTS.paused().memory.length)];
  CAPTURED.page('disk').copy(disk, PAGE_BYTES);
  CAPTURED.page('memory').copy(memory, PAGE_BYTES);
  const parts = {
    disk: part('disk', disk),
    memory: part('memory', memory, { offset: PAGE_BYTES, length: PAGE_BYTES }),
    state: part('state', CAPTURED.state),
  };
  // The memory has a parent of its own, so that a release which overlooked that field would give wrong bytes.
  const parents = { parentId: null, memoryParentId: data.committed.id };
  const details = { origin: 'sandbox', resources: DETAILS.resources, image: DETAILS.image };
  const id = newSnapshotId();
  writeCaptureFolder(join(folder.capturesDir, id), { id, ...parents, createdMs: Date.now(), details, parts }, machine);
  await syncCaptureFolder(join(folder.capturesDir, id));
  const later = { ...data, revision: data.revision + 10 };
  folder.writeNote(SANDBOX_ID, { data: later, captureId: id, isRemoved: false, bootId: currentBootId() });
  return folder.path;
}
