import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { onTestFinished } from 'vitest';
import { packagePath, type Settings } from '../../core/index.js';
import { scratchDir } from '../support/scratch.js';

/** Another process of ours, with a network and a VMM of its own. */
export async function startOwner(settings: Settings) {
  const args = ['--import', 'tsx', packagePath('test/runtime/vmm-owner.ts'), JSON.stringify(settings), scratchDir()];
  const owner = spawn(process.execPath, args, { stdio: ['ignore', 'pipe', 'inherit'] });
  onTestFinished(() => void owner.kill('SIGKILL'));
  const [line] = await once(owner.stdout, 'data');
  return { owner, vmmPid: Number(String(line)) };
}

export function isRunning(pid: number) {
  try {
    return !/^State:\s+Z/m.test(readFileSync(`/proc/${pid}/status`, 'utf8'));
  } catch {
    return false;
  }
}
