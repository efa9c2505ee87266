// The numbers of docs/guest-agent.md, as in guest/protocol.h.
import { MiB } from '../../core/index.js';

export const AGENT_PORT = 49982;
/** The version that this release's agent speaks. Snapshots hold older agents, so the client speaks 1 up to this. */
export const AGENT_PROTOCOL_VERSION = 2;
/** Agents before this one mounted their disk as they booted, and know no other drive. */
export const FIRST_VERSION_WITH_DRIVES = 2;
export const PROTOCOL_MAGIC = 0x41595053;
export const MAX_FRAME_BYTES = 4 * MiB;
export const MAX_HANDLES = 64;

export const REQUESTS = {
  hello: 1,
  setClock: 2,
  reseed: 3,
  setHostname: 4,
  dropOlder: 5,
  sync: 6,
  quiesce: 7,
  reopen: 8,
  tunnel: 9,
  lookUpUser: 10,
  mountDrive: 11,
  mount: 12,
  remount: 13,
  unmount: 14,
  startInit: 15,
  listFreeSpace: 16,
  setVariables: 17,

  spawn: 32,
  attach: 33,
  listProcesses: 34,
  input: 35,
  closeInput: 36,
  signal: 37,
  resize: 38,

  become: 63,
  stat: 64,
  statFileSystem: 65,
  open: 66,
  read: 67,
  readDirectory: 68,
  write: 69,
  close: 70,
  makeDirectory: 71,
  rename: 72,
  remove: 73,
  symlink: 74,
  link: 75,
  makeNode: 76,
  realPath: 77,
  setMode: 78,
  setOwner: 79,
  setTimes: 80,
  getXattrs: 81,
  setXattr: 82,
  removeXattr: 83,
  watch: 84,
  seek: 85,
} as const;

export type RequestName = keyof typeof REQUESTS;

export const REPLIES = {
  ok: 128,
  error: 129,
  stdout: 130,
  stderr: 131,
  terminal: 132,
  exit: 133,
  change: 134,
} as const;

export const STEPS = ['call', 'user', 'group', 'directory', 'exec'] as const;
export type Step = (typeof STEPS)[number];

export const SPAWN_FLAGS = { stdin: 1, waitForOutput: 2, login: 4 } as const;
export const OPEN_MODES = { read: 0, directory: 1, truncate: 2, replace: 3 } as const;
