// Where each object lies. docs/format.md describes them.
import type { RefName } from '../core/index.js';
import type { RecordName } from '../formats/index.js';

export const CONFIG_KEY = 'config';
export const RESERVE_KEY = 'reserve';
export const ROUND_KEY = 'round.cell';

export const PREFIXES = {
  packs: 'packs/',
  maps: 'maps/',
  snapshots: 'snapshots/',
  refs: 'refs/',
  sandboxes: 'sandboxes/',
  index: 'index/',
  sketches: 'sketches/',
  leases: 'leases/',
  markers: 'commits/markers/',
  heartbeats: 'commits/heartbeats/',
  outcomes: 'commits/outcomes/',
  rounds: 'rounds/',
  peers: 'peers/',
  members: 'members/',
  nodes: 'nodes/',
} as const;

export const packKey = (id: string): string => `${PREFIXES.packs}${id.slice(0, 2)}/${id}`;
export const segmentKey = (id: string): string => `${PREFIXES.maps}${id.slice(0, 2)}/${id}`;
export const indexKey = (pageHash: string): string =>
  `${PREFIXES.index}${pageHash.slice(2, 4)}/${pageHash.slice(0, 32)}`;
/** A sample is a low hash, so its end is what spreads evenly. */
export const sketchEntryKey = (sample: string): string => `${PREFIXES.sketches}${sample.slice(-2)}/${sample}`;

/** An id starts with its time, so its end is what spreads evenly. */
export const snapshotPrefix = (id: string): string => `${PREFIXES.snapshots}${id.slice(-2)}/${id}/`;
export const recordKey = ({ id, nonce }: RecordName): string => `${snapshotPrefix(id)}${nonce}.record`;
export const committedKey = ({ id, nonce }: RecordName): string => `${snapshotPrefix(id)}${nonce}.committed`;
export const hotSetKey = ({ id, nonce }: RecordName): string => `${snapshotPrefix(id)}${nonce}.hot`;
export const sketchKey = ({ id, nonce }: RecordName): string => `${snapshotPrefix(id)}${nonce}.sketch`;

export function parseSnapshotKey(key: string): (RecordName & { kind: string }) | undefined {
  const [, id, nonce, kind] =
    /^snapshots\/..\/([0-9a-f-]{36})\/([0-9a-f]{32})\.(record|committed|hot|sketch)$/.exec(key) ?? [];
  return id && nonce && kind ? { id, nonce, kind } : undefined;
}

/** The id of a pack or a segment. Undefined for a file that snapyard did not put there. */
export function parseObjectId(key: string): string | undefined {
  return /^(?:packs|maps)\/([0-9a-f]{2})\/(\1[0-9a-f]{30})$/.exec(key)?.[2];
}

export const namePrefix = (name: string): string => `${PREFIXES.refs}${name.replaceAll('/', '!')}`;
export const tagsPrefix = (name: string): string => `${namePrefix(name)}.tags/`;

/** Capitals are escaped, because some file systems ignore case. */
export function refKey({ name, tag }: RefName): string {
  return `${tagsPrefix(name)}${tag.replace(/[A-Z]/g, (letter) => `!${letter.toLowerCase()}`)}.cell`;
}

export function parseRefKey(key: string): RefName | undefined {
  const [, name, tag] = /^refs\/([^/]+)\.tags\/([^/]+)\.cell$/.exec(key) ?? [];
  if (name === undefined || tag === undefined) return undefined;
  return { name: name.replaceAll('!', '/'), tag: tag.replace(/!(.)/g, (_, letter: string) => letter.toUpperCase()) };
}

export const sandboxKey = (id: string): string => `${PREFIXES.sandboxes}${id}.cell`;

export function parseSandboxKey(key: string): string | undefined {
  return /^sandboxes\/([^/]+)\.cell$/.exec(key)?.[1];
}

export const leasePrefix = ({ id, nonce }: RecordName): string => `${PREFIXES.leases}${id}.${nonce}/`;

export function parseLeaseKey(key: string): RecordName | undefined {
  const [, id, nonce] = /^leases\/([0-9a-f-]{36})\.([0-9a-f]{32})\//.exec(key) ?? [];
  return id && nonce ? { id, nonce } : undefined;
}

export const markerKey = (commitId: string): string => PREFIXES.markers + commitId;
export const heartbeatKey = (commitId: string): string => PREFIXES.heartbeats + commitId;
export const outcomeKey = (commitId: string): string => PREFIXES.outcomes + commitId;
/** The outcomes that belong to no commit, but let a node point cells at snapshots with one write. */
export const PERMIT_PREFIX = `${PREFIXES.outcomes}permit-`;

export const condemnedSetKey = (id: string): string => `${PREFIXES.rounds}${id}.set`;
export const condemnedListKey = (id: string): string => `${PREFIXES.rounds}${id}.list`;
