// The flags that `run` and `sandbox create` share.
import type { Command } from 'commander';
import { badInput, parseInteger, parseSize } from '../core/index.js';

export interface StartFlags {
  image?: string;
  boot?: boolean;
  cpus?: number;
  memory?: number;
  diskSize?: number;
}

export function addStartFlags(command: Command): Command {
  return command
    .option('--image <SOURCE>', 'start from an image, as build names one; its disk is built on first use')
    .option('--boot', 'boot afresh from the disk, even when the snapshot has memory')
    .option('--cpus <N>', 'CPUs, for a boot', (text) => parseInteger(text, 1))
    .option('--memory <SIZE>', 'memory, for a boot', parseSize)
    .option('--disk-size <SIZE>', 'the size of the disk, for a boot', parseSize);
}

export function missingSource(): never {
  throw badInput('bad-usage', "missing required argument 'REF'", 'Name a snapshot, or an image with --image.');
}
