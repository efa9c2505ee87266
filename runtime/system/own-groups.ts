// The control groups that this process is in, of either version.
import { existsSync, readFileSync } from 'node:fs';
import { dirname, join } from 'node:path';

export type Controller = 'cpu' | 'memory' | 'pids';

/** The text of a process's /proc/PID/cgroup, and where the groups are mounted. */
export interface Membership {
  text: string;
  root: string;
}

export function ownMembership(): Membership {
  const text = existsSync('/proc/self/cgroup') ? readFileSync('/proc/self/cgroup', 'latin1') : '';
  return { text, root: '/sys/fs/cgroup' };
}

/** Its group, and those above it. A container may be told a path of which it sees only the end, as the top. */
export function groupsOf({ text, root }: Membership, controller: Controller): { version: 1 | 2; folders: string[] } {
  const old = new RegExp(`^\\d+:(?:\\w+,)*${controller}(?:,\\w+)*:(.*)`, 'm').exec(text);
  const top = old ? join(root, controller) : root;
  const folders: string[] = [];
  for (
    let folder = join(top, (old ?? /^0::(.*)/m.exec(text))?.[1] ?? '.');
    folder.startsWith(top);
    folder = dirname(folder)
  ) {
    if (existsSync(folder)) folders.push(folder);
  }
  return { version: old ? 1 : 2, folders };
}

/** Undefined when the group has no such file. */
export function readGroupFile(folder: string, name: string): string | undefined {
  return existsSync(join(folder, name)) ? readFileSync(join(folder, name), 'latin1') : undefined;
}

/** A limit or a count. Without a limit it is infinite. */
export function readGroupNumber(folder: string, name: string): number {
  return Number((readGroupFile(folder, name) ?? 'max').replace('max', 'Infinity'));
}
