// The mount's process loads this module to serve an overlaybd image as a foreign disk.
import type { Settings } from '../../core/index.js';
import { type OverlaybdDisk, openOverlaybdDisk } from './lazy-disk.js';

export function openDisk(imageName: unknown, settings: Settings): Promise<OverlaybdDisk> {
  return openOverlaybdDisk(String(imageName), { settings });
}
