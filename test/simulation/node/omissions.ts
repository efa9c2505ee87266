// Each entry takes one step out of the sandbox protocol, and names the promise that must then be broken.
import { CELL, decodeDocument, encodeDocument, SANDBOX } from '../../../formats/index.js';
import type { Backend, CellValue } from '../../../repository/index.js';
import { PERMIT_PREFIX, parseSandboxKey, ROUND_KEY } from '../../../repository/keys.js';
import type { Omission } from '../omissions.js';
import type { SimulatedProcess } from '../process.js';
import type { LocalDisk } from './local-disk.js';
import { PERMIT_RACES } from './permit-races.js';
import { decodeSandbox, type StoredSandbox } from './promises.js';
import { losePowerAfterPause, type Script } from './races.js';

async function* nothing() {}

function inDaemons(change: (daemon: SimulatedProcess) => Partial<Backend>): Omission {
  return { backend: (process) => (process.node ? change(process) : {}) };
}

function writingRecords(
  write: (daemon: SimulatedProcess, ...args: Parameters<Backend['replaceCell']>) => Promise<string | undefined>,
) {
  return inDaemons((daemon) => ({
    replaceCell: (...args) => (parseSandboxKey(args[0]) ? write(daemon, ...args) : daemon.replaceCell(...args)),
  }));
}

/** Makes calls of the local disk do nothing, where they are given a path that matches. */
function skipping(calls: Array<keyof LocalDisk>, paths: RegExp, result?: unknown): Omission {
  return {
    node({ disk }) {
      for (const call of calls) {
        const real = disk[call].bind(disk);
        disk[call] = (path: string, ...rest) => (paths.test(path) ? result : real(path, ...rest));
      }
    },
  };
}

function readingRound(change: (cell: CellValue | undefined) => CellValue | undefined) {
  return inDaemons((daemon) => ({
    getCell: (key) => daemon.getCell(key).then((cell) => (key === ROUND_KEY ? change(cell) : cell)),
  }));
}

const LOST_PIN = /sandboxes\/\S+ has lost|checkpoint of \S+ has lost/;

export const SANDBOX_OMISSIONS: Record<string, [Omission, broken: RegExp, script?: Script]> = {
  'node: write a record only if it is as it was read': [
    writingRecords((daemon, key, bytes) =>
      daemon.request('replaceCell', key, () => daemon.environment.store.put(key, bytes)),
    ),
    /has written the record/,
  ],
  'node: check that the record still names it': [
    inDaemons((daemon) => ({
      async getCell(key) {
        const cell = await daemon.getCell(key);
        const record = parseSandboxKey(key) ? decodeSandbox(cell?.bytes) : undefined;
        const isOwn = daemon.node!.guests.some(({ sandboxId }) => sandboxId === parseSandboxKey(key));
        return record && isOwn ? { ...cell!, bytes: withRecord(cell!.bytes, { ...record, owner: daemon.role }) } : cell;
      },
    })),
    /has written the record/,
  ],
  'node: run a VM only once its write has won': [{ runsEarly: true }, /runs twice|whose record says/],
  'node: publish a pause only with its commit': [
    writingRecords((daemon, key, bytes, version) => {
      const record = decodeSandbox(bytes);
      const info = daemon.node!.orchestrator?.list().find(({ id }) => id === parseSandboxKey(key));
      if (!record || info?.state !== 'paused') return daemon.replaceCell(key, bytes, version);
      return daemon.replaceCell(
        key,
        withRecord(bytes, { ...record, data: { ...record.data, state: 'paused' } }),
        version,
      );
    }),
    /without a pause|whose record says/,
  ],
  'node: stop a VM whose record names another node': [
    inDaemons(({ world }) => {
      const { sleep } = world;
      // Only the watch on ownership sleeps for just so long.
      world.sleep = (ms, signal) => sleep(ms === 10_000 ? 1e9 : ms, signal);
      return {};
    }),
    /still runs a sandbox that it has lost/,
  ],
  'node: pin a snapshot through the handshake': [
    inDaemons((daemon) => ({
      put: async (key, bytes) => (key.startsWith('commits/') ? undefined : daemon.put(key, bytes)),
      create: async (key, bytes) => key.startsWith('commits/') || daemon.create(key, bytes),
      get: async (key, options) => (key.startsWith('commits/markers/') ? Buffer.alloc(1) : daemon.get(key, options)),
    })),
    /has lost (a|its|data)/,
  ],
  'permit: put its outcome': [
    inDaemons((daemon) => ({
      put: async (key, bytes) => (key.startsWith(PERMIT_PREFIX) ? undefined : daemon.put(key, bytes)),
    })),
    LOST_PIN,
    PERMIT_RACES['prune clears a permit while a write under it stalls'],
  ],
  'permit: check that its records exist': [
    inDaemons((daemon) => ({
      get: async (key, options) =>
        (await daemon.get(key, options)) ?? (key.endsWith('.record') ? Buffer.alloc(1) : undefined),
    })),
    LOST_PIN,
    PERMIT_RACES['prune takes a template before its permit lands'],
  ],
  'permit: leave out what the round condemns': [
    readingRound(
      (cell) => cell && { ...cell, bytes: encodeDocument(CELL, { ...decodeDocument(CELL, cell.bytes), value: null }) },
    ),
    LOST_PIN,
    PERMIT_RACES['prune has condemned a template when its permit lands'],
  ],
  'permit: read the round again once it is put': [
    readingRound((cell) => cell && { ...cell, version: undefined! }),
    LOST_PIN,
    PERMIT_RACES['prune has condemned a template when its permit lands'],
  ],
  'permit: carry records over only while the round stands': [
    readingRound((cell) => cell && { ...cell, version: undefined! }),
    LOST_PIN,
    PERMIT_RACES['a permit is renewed after prune has taken one of its templates'],
  ],
  'permit: stay while a write is in doubt': [
    writingRecords((daemon, ...args) =>
      daemon.replaceCell(...args).catch(async (error) => {
        await daemon.delete(daemon.environment.store.keys(PERMIT_PREFIX));
        throw error;
      }),
    ),
    LOST_PIN,
    PERMIT_RACES['a write under a permit fails, and lands after prune has been by'],
  ],
  'collector: fence the cells of a permit': [
    {
      backend: (process) => ({
        replaceCell: async (key, ...rest) =>
          process.role === 'collector' && parseSandboxKey(key) ? 'skipped' : process.replaceCell(key, ...rest),
      }),
    },
    LOST_PIN,
    PERMIT_RACES['prune clears a permit while a write under it stalls'],
  ],
  'node: check the name beside a start': [
    inDaemons((daemon) => {
      const seen = new Map();
      return {
        getCell: (key) =>
          key.startsWith('refs/template')
            ? seen.set(key, seen.get(key) ?? daemon.getCell(key)).get(key)
            : daemon.getCell(key),
      };
    }),
    /older snapshot/,
    PERMIT_RACES['a name moves between two creates'],
  ],
  'node: list a sandbox on its own disk before it writes its record': [
    skipping(['writeFileSync'], /\/owned\//),
    /does not list/,
    PERMIT_RACES['a daemon is killed when it has nothing to note'],
  ],
  "node: note a fork's child on its own disk": [
    skipping(['writeFileSync', 'renameSync'], /\/notes\//),
    /without a pause/,
    PERMIT_RACES['a daemon is killed right after a fork'],
  ],
  'node: note a pause on its own disk': [skipping(['writeFileSync', 'renameSync'], /\/notes\//), /without a pause/],
  'node: sync a capture whose commit is slow': [
    { node: ({ disk }) => Object.assign(disk, { fsyncSync() {} }) },
    /without a pause|wrong bytes|does not finish a commit/,
    losePowerAfterPause(4000),
  ],
  'node: distrust what an earlier boot has not synced': [
    skipping(['readFileSync'], /\/boot_id$/, 'always the same'),
    /wrong bytes|does not finish a commit/,
    losePowerAfterPause(1000),
  ],
  'node: delete a capture that is committed': [skipping(['rmSync'], /\/captures\//), /keeps \S+\/captures\//],
  'collector: mark from sandbox records': [
    {
      backend: (process) => ({
        list: (prefix) => (process.role === 'collector' && prefix === 'sandboxes/' ? nothing() : process.list(prefix)),
      }),
    },
    /sandboxes\/\S+ has lost/,
  ],
};

function withRecord(cell: Buffer, record: StoredSandbox) {
  return encodeDocument(CELL, { ...decodeDocument(CELL, cell), value: encodeDocument(SANDBOX, record) });
}
