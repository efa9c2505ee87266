import { execFileSync } from 'node:child_process';
import { join } from 'node:path';
import { onTestFinished } from 'vitest';
import { findProgram } from '../../core/index.js';
import { openSnapyard } from '../../index.js';
import { commandLine } from '../support/cli.js';
import { scratchDir } from '../support/scratch.js';

/** An empty repository, through the library and the command line. */
export async function newHome() {
  const home = scratchDir();
  const library = await openSnapyard({ home });
  onTestFinished(() => library.close());
  return { home, library, cli: commandLine(home) };
}

export function formattedDisk(...flags: string[]) {
  const disk = join(scratchDir(), 'disk');
  execFileSync(findProgram('mke2fs')!, ['-qF', '-t', 'ext4', ...flags, disk, '32M']);
  return disk;
}

export function debugfs(disk: string, ...commands: string[]) {
  const options = { input: commands.join('\n'), encoding: 'utf8', stdio: 'pipe', timeout: 60_000 } as const;
  return execFileSync(findProgram('debugfs')!, ['-w', '-f', '-', disk], options);
}

/** As umoci unpacks it. */
export function unpacked(layout: string, tag: string) {
  const bundle = join(scratchDir(), 'bundle');
  execFileSync('umoci', ['unpack', '--image', `${layout}:${tag}`, bundle], { stdio: 'pipe', timeout: 120_000 });
  return join(bundle, 'rootfs');
}
