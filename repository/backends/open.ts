import type { Settings } from '../../core/index.js';
import type { Backend } from './backend.js';
import { isAlibaba } from './oss/address.js';
import { PosixBackend } from './posix/posix-backend.js';

export interface BackendOptions {
  /** For a process that must be able to end while its folder is frozen. */
  writesInChild?: boolean;
}

/** The backend that `settings.repo` names. */
export async function openBackend(settings: Settings, { writesInChild }: BackendOptions = {}): Promise<Backend> {
  if (!settings.repo.startsWith('s3://')) {
    if (!writesInChild) return new PosixBackend(settings.repo);
    const { PosixBackendWithWriter } = await import('./posix/separate-writer.js');
    return new PosixBackendWithWriter(settings.repo);
  }
  if (isAlibaba(settings)) {
    const { AlibabaBackend } = await import('./oss/alibaba/alibaba-backend.js');
    return new AlibabaBackend(settings.repo, settings);
  }
  const { OssBackend } = await import('./oss/oss-backend.js');
  return new OssBackend(settings.repo, settings);
}
