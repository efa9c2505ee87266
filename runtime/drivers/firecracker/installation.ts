import { existsSync, realpathSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { findProgram, type Settings, unavailable } from '../../../core/index.js';

export const INSTALL_FIRECRACKER =
  'Put firecracker and jailer, 1.15 or later, from https://github.com/firecracker-microvm/firecracker/releases on PATH, or name the first with --firecracker.';

export function findFirecracker(settings: Settings): string | undefined {
  const path = settings.firecracker ?? findProgram('firecracker');
  return path !== undefined && existsSync(path) ? realpathSync(path) : undefined;
}

/** The jailer must be of the same release, so the one beside Firecracker comes first. Releases add a suffix to both. */
export function requireJailer(firecracker: string): string {
  const beside = join(dirname(firecracker), `jailer${/firecracker([^/]*)$/.exec(firecracker)?.[1] ?? ''}`);
  const jailer = existsSync(beside) ? beside : findProgram('jailer');
  if (jailer !== undefined) return jailer;
  const hint = `Put it at ${beside}, from the same release. With --jailer off, Firecracker runs as root without one.`;
  throw unavailable('no-jailer', 'Firecracker is installed, but its jailer is not.', hint);
}
