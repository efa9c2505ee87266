import { existsSync } from 'node:fs';
import { findProgram, packagePath } from '../../core/index.js';

function skipping(reason: string) {
  process.stderr.write(`Skipping tests: ${reason}.\n`);
  return false;
}

/** For `describe.runIf`. What is missing skips the tests, saying so, except in CI, where it fails them. */
export function has(what: string, isPresent: boolean) {
  if (isPresent) return true;
  if (process.env.CI) throw new Error(`CI needs ${what}.`);
  return skipping(`they need ${what}`);
}

export function hasPrograms(...names: string[]) {
  return names.every((name) => has(`the program ${name}`, findProgram(name) !== undefined));
}

export function hasRoot() {
  return has('root on Linux', process.platform === 'linux' && process.getuid?.() === 0);
}

/** Public test data lies beside the checkout and is not part of the project. */
export function publicDataPath(relativePath: string) {
  return packagePath(`../shared/data/${relativePath}`);
}

export function hasPublicData(relativePath: string) {
  return existsSync(publicDataPath(relativePath)) || skipping(`../shared/data/${relativePath} is absent`);
}
