// Programs from conda-forge, kept in the user's cache folder.
import { execFile } from 'node:child_process';
import { randomBytes } from 'node:crypto';
import { existsSync, mkdirSync, rmSync, symlinkSync } from 'node:fs';
import { homedir } from 'node:os';
import { dirname, join } from 'node:path';
import { promisify } from 'node:util';
import { findProgram } from '../../core/index.js';

export function keptPath(program: string): string {
  return join(process.env.XDG_CACHE_HOME || join(homedir(), '.cache'), 'snapyard-tests', program);
}

function findConda(): string | undefined {
  return findProgram('micromamba') ?? findProgram('conda');
}

export function canGetFromConda(program: string): boolean {
  return existsSync(keptPath(program)) || findConda() !== undefined;
}

/** Test files may do this side by side, so each installs apart and the first to finish is linked. */
export async function getFromConda(program: string, packageName: string): Promise<string | undefined> {
  const link = keptPath(program);
  if (existsSync(link)) return link;
  const conda = findConda();
  if (conda === undefined) return undefined;
  mkdirSync(dirname(link), { recursive: true });
  const prefix = `${link}-${randomBytes(4).toString('hex')}`;
  const args = ['create', '-y', '-q', '-p', prefix, '--override-channels', '-c', 'conda-forge', packageName];
  await promisify(execFile)(conda, args, { timeout: 240_000 }).catch((error: unknown) => {
    if (!existsSync(link)) throw error;
  });
  if (existsSync(link)) {
    rmSync(prefix, { recursive: true, force: true });
  } else {
    rmSync(link, { force: true });
    symlinkSync(join(prefix, 'bin', program), link);
  }
  return link;
}
