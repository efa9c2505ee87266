// A folder repository on real NFS. On the host this file only starts a guest, which runs it again.
import { randomUUID } from 'node:crypto';
import { readdirSync } from 'node:fs';
import { release } from 'node:os';
import { join, relative } from 'node:path';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { packagePath } from '../../core/index.js';
import { PosixBackend } from '../../repository/backends/posix/posix-backend.js';
import { runTestsInGuest } from '../support/in-guest.js';
import { mountNfs, NFS_MODULES, NFS_MOUNTS, NFS_PACKAGES, unmountNfs } from '../support/nfs.js';
import { hasPrograms, hasRoot } from '../support/requirements.js';
import { backendContract } from './backend-contract.js';
import { busyPrune } from './busy-prune.js';

const TIMEOUT_MS = 40 * 60_000;
const EMULATED_SLOWNESS = 25;

if (process.env.TEST_IN_GUEST) {
  describe('on two NFS clients', () => {
    beforeAll(() => {
      console.log([`Linux ${release()}`, ...mountNfs()].join('\n'));
      expect(readdirSync('/proc/fs/nfsd/clients')).toHaveLength(2);
    });
    afterAll(unmountNfs);

    backendContract(async () => {
      const name = randomUUID();
      let opened = 0;
      return () => new PosixBackend(join(NFS_MOUNTS[opened++ % 2 === 0 ? 0 : 1], name));
    });

    test('prune beside writers and a mounted reader loses nothing', { timeout: TIMEOUT_MS }, () => {
      const on = (mount: string): Record<string, string> => ({ SNAPYARD_REPO: join(mount, 'busy') });
      return busyPrune(on(NFS_MOUNTS[0]), { secondEnvironment: on(NFS_MOUNTS[1]), slowness: EMULATED_SLOWNESS });
    });
  });
} else {
  const canBoot = hasRoot() && hasPrograms('qemu-system-x86_64', 'busybox', 'apt-get');
  test.runIf(canBoot)('passes on NFS inside a guest', { timeout: 2 * TIMEOUT_MS }, async () => {
    const options = { modules: NFS_MODULES, packages: NFS_PACKAGES, environment: { BY_HAND: '1' } };
    const file = relative(packagePath('.'), import.meta.filename);
    expect(await runTestsInGuest([file], { ...options, timeoutMs: TIMEOUT_MS })).toBe(0);
  });
}
