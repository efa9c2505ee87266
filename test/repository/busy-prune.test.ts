import { describe, test } from 'vitest';
import { AlibabaMock } from '../support/alibaba-mock.js';
import { hasMinio, startMinio } from '../support/minio.js';
import { hasRoot } from '../support/requirements.js';
import { busyPrune, BUSY_PRUNE_TIMEOUT_MS as TIMEOUT_MS } from './busy-prune.js';

describe.runIf(hasRoot())('prune beside writers and a mounted reader loses nothing', { timeout: TIMEOUT_MS }, () => {
  test('in a folder', () => busyPrune({}));

  test.runIf(hasMinio())('on MinIO', async () => {
    await using server = await startMinio();
    await busyPrune({ ...server.environment(), SNAPYARD_REPO: server.newLocation() });
  });

  test('on a mock of Alibaba OSS', async () => {
    await using server = await AlibabaMock.start();
    await busyPrune({ ...server.environment(), SNAPYARD_REPO: server.newLocation() });
  });
});
