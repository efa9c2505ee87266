import type { Settings } from '../../core/index.js';
import type { Backend } from './backend.js';
import { PosixBackend } from './posix/posix-backend.js';

/** The backend that `settings.repo` names. */
export async function openBackend(settings: Settings): Promise<Backend> {
  if (!settings.repo.startsWith('s3://')) return new PosixBackend(settings.repo);
  const { OssBackend } = await import('./oss/oss-backend.js');
  return new OssBackend(settings.repo, settings);
}
