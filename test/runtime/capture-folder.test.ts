import { existsSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { describe, expect, it } from 'vitest';
import {
  readCaptureFolder,
  removeCaptureFolder,
  syncCaptureFolder,
  writeCaptureFolder,
} from '../../runtime/machine/capture-folder.js';
import { scratchDir } from '../support/scratch.js';

function writeCapture() {
  const machineFolder = scratchDir();
  const [path, folder] = [join(machineFolder, 'upper'), join(scratchDir(), 'capture')];
  writeFileSync(path, 'written');
  const disk = { size: 7, inherits: true, layers: [{ path, ranges: [{ offset: 0, length: 7 }] }] };
  const manifest = { id: 'child', parentId: 'parent', createdMs: 1, details: {}, parts: { disk } };
  const stored = writeCaptureFolder(folder, manifest, machineFolder);
  rmSync(path);
  return { folder, stored, layer: stored.parts.disk.layers[0].path };
}

describe.runIf(process.platform === 'linux')("a capture's folder", () => {
  it("outlives its machine's files, and counts as damaged once it lacks a layer", async () => {
    const { folder, stored, layer } = writeCapture();
    expect(await readCaptureFolder(folder)).toMatchObject(stored);
    expect(readFileSync(layer, 'utf8')).toBe('written');
    rmSync(layer);
    await expect(readCaptureFolder(folder)).rejects.toMatchObject({ kind: 'damaged' });
  });

  it('is removed whole at any point of a sync', async () => {
    for (let turns = 0; turns < 400; turns += 10) {
      const { folder } = writeCapture();
      const syncing = syncCaptureFolder(folder).catch(() => {});
      for (let turn = 0; turn < turns; turn++) await nextTurn();
      await Promise.all([removeCaptureFolder(folder), syncing]);
      expect(existsSync(folder)).toBe(false);
    }
  });
});
