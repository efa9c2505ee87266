import { open } from 'node:fs/promises';
import { expect, onTestFinished, test, vi } from 'vitest';
import { PosixBackend } from '../../repository/index.js';
import { scratchDir } from '../support/scratch.js';

test('reads an object again when NFS says that its open file has been replaced', async () => {
  const backend = new PosixBackend(scratchDir());
  await backend.put('pack', Buffer.from('frames'));
  const file = await open(import.meta.filename);
  const read = vi.spyOn(Object.getPrototypeOf(file), 'read');
  await file.close();
  onTestFinished(() => read.mockRestore());
  read.mockRejectedValueOnce(Object.assign(new Error('stale file handle'), { code: 'ESTALE' }));
  expect(String(await backend.get('pack', { range: { offset: 1, length: 3 } }))).toBe('ram');
  expect(read).toHaveBeenCalledTimes(2);
});
