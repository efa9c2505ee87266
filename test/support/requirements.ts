import { accessSync, constants, existsSync } from 'node:fs';
import { findProgram, packagePath } from '../../core/index.js';
import { groupsOf, ownMembership, readGroupFile } from '../../runtime/system/own-groups.js';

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

/** It is no tool that CI could install. In version 2, only the host's topmost group may be shared with the test runner. */
export function hasControlGroups() {
  const isUsable = (controller: 'cpu' | 'memory' | 'pids') => {
    const {
      version,
      folders: [own = ''],
    } = groupsOf(ownMembership(), controller);
    try {
      accessSync(`${own}/cgroup.procs`, constants.W_OK);
      return version === 1 || !readGroupFile(own, 'cgroup.type');
    } catch {
      return false;
    }
  };
  return (['cpu', 'memory', 'pids'] as const).every(isUsable) || skipping('they need control groups of their own');
}

/** Public test data lies beside the checkout and is not part of the project. */
export function publicDataPath(relativePath: string) {
  return packagePath(`../shared/data/${relativePath}`);
}

export function hasPublicData(relativePath: string) {
  return existsSync(publicDataPath(relativePath)) || skipping(`../shared/data/${relativePath} is absent`);
}
