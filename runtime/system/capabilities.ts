import { readFileSync } from 'node:fs';

const BITS = { CHOWN: 0n, KILL: 5n, SETGID: 6n, SETUID: 7n, NET_ADMIN: 12n, SYS_PTRACE: 19n, SYS_ADMIN: 21n };

/** Root in a container has only some. */
export function missingCapabilities(...names: Array<keyof typeof BITS>): string[] {
  const held = BigInt(`0x${/^CapEff:\s*(\w+)/m.exec(readFileSync('/proc/self/status', 'latin1'))?.[1] ?? 0}`);
  return names.filter((name) => ((held >> BITS[name]) & 1n) === 0n).map((name) => `CAP_${name}`);
}
