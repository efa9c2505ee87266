import { timingSafeEqual } from 'node:crypto';
import { statSync } from 'node:fs';
import type { Settings } from '../../core/index.js';
import { hashOfKey, keysDirOf, listKeys, ROLES, type Role } from './key-files.js';

/** A folder's time is coarse, so two changes may share one. */
const REREAD_AFTER_MS = 1000;

export interface Caller {
  /** The key's name, which is no secret. */
  name: string;
  role: Role;
}

export function hasRole(caller: Caller, least: Role): boolean {
  return ROLES.indexOf(caller.role) >= ROLES.indexOf(least);
}

/** The keys of a home, as they are now, and the one that the settings give. */
export class KeyRing {
  #keys: Array<{ caller: Caller; hash: Buffer }> = [];
  #read: { atMs: number; folderMs: number | undefined } | undefined;

  constructor(private readonly settings: Pick<Settings, 'dataDir' | 'apiKey'>) {}

  /** The time it takes says nothing of which key matched, or of how nearly. */
  identify(key: string): Caller | undefined {
    this.#refresh();
    const given = Buffer.from(hashOfKey(key));
    return this.#keys.filter(({ hash }) => timingSafeEqual(hash, given)).at(0)?.caller;
  }

  #refresh(): void {
    const { settings } = this;
    const now = {
      atMs: performance.now(),
      folderMs: statSync(keysDirOf(settings), { throwIfNoEntry: false })?.mtimeMs,
    };
    if (this.#read && this.#read.folderMs === now.folderMs && now.atMs - this.#read.atMs < REREAD_AFTER_MS) return;
    this.#read = now;
    this.#keys = listKeys(settings).map(({ name, role, sha256 }) => ({
      caller: { name, role },
      hash: Buffer.from(sha256),
    }));
    if (settings.apiKey === undefined) return;
    this.#keys.push({
      caller: { name: 'SNAPYARD_API_KEY', role: 'admin' },
      hash: Buffer.from(hashOfKey(settings.apiKey)),
    });
  }
}
