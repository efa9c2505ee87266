// Each entry takes one step out of the handshake, by making the requests that carry it do nothing.
import { CELL, decodeDocument, encodeDocument, type PackTable, ROUND } from '../../formats/index.js';
import type { Backend, Repository } from '../../repository/index.js';
import type { SimulatedNode } from './node/node.js';
import type { SimulatedProcess } from './process.js';

export interface Omission {
  /** Changes a process's backend. */
  backend?(process: SimulatedProcess): Partial<Backend>;
  /** Changes a process's view of what it has read. */
  repository?(process: SimulatedProcess): void;
  /** Changes a host. */
  node?(node: SimulatedNode): void;
  /** A VMM does not hold its CPUs back. */
  runsEarly?: boolean;
  /** A run without nodes is quicker. */
  needsNoNodes?: boolean;
}

const isCollector = ({ role }: SimulatedProcess) => role === 'collector';
const isWriter = ({ role }: SimulatedProcess) => ['writer', 'tagger'].includes(role);
const isReader = ({ role }: SimulatedProcess) => role === 'reader';
const PRESENT = Buffer.alloc(1);
async function* nothing() {}

function phaseIn(cell: Buffer | undefined) {
  const value = cell && decodeDocument(CELL, cell).value;
  return value ? decodeDocument(ROUND, value).phase : undefined;
}

const blindToRound = (process: SimulatedProcess): Partial<Backend> => ({
  getCell: async (key) => (key === 'round.cell' ? undefined : process.getCell(key)),
});

/** Hides a prefix from the second marking, which is the one made while a round is open. */
function hiddenFromSecondMark(...prefixes: string[]) {
  return (process: SimulatedProcess): Partial<Backend> => {
    let isOpen = false;
    return {
      getCell: async (key) => {
        const cell = await process.getCell(key);
        if (key === 'round.cell') isOpen = phaseIn(cell?.bytes) === 'open';
        return cell;
      },
      list: (prefix) => (isOpen && prefixes.includes(prefix) ? nothing() : process.list(prefix)),
    };
  };
}

const withoutBases = (table: PackTable) => ({
  ...table,
  frames: table.frames.map((frame) => ({ ...frame, bases: undefined })),
});

export function blindToBases(repository: Repository) {
  const freshTable = repository.packs.freshTable.bind(repository.packs);
  repository.packs.freshTable = async (pack) => withoutBases(await freshTable(pack));
  return repository;
}

function only(
  applies: (process: SimulatedProcess) => boolean,
  change: (process: SimulatedProcess) => Partial<Backend>,
): Omission {
  return { backend: (process) => (applies(process) ? change(process) : {}), needsNoNodes: true };
}

export const HANDSHAKE_OMISSIONS: Record<string, Omission> = {
  'writer 1: put a marker': only(isWriter, (process) => ({
    put: async (key, bytes) => (key.startsWith('commits/') ? undefined : process.put(key, bytes)),
    get: async (key, options) => (key.startsWith('commits/markers/') ? PRESENT : process.get(key, options)),
  })),
  'writer 2: read the round': only(isWriter, blindToRound),
  'writer 2: check that the source record exists': only(isWriter, (process) => {
    const seen = new Map<string, Buffer>();
    return {
      get: async (key, options) => {
        const bytes = seen.get(key) ?? (await process.get(key, options));
        if (bytes && key.endsWith('.record')) seen.set(key, bytes);
        return bytes;
      },
    };
  }),
  'writer 2: check the bases of a delta that it reuses': {
    needsNoNodes: true,
    repository(process) {
      const { packs } = process.repository;
      const freshHashes = packs.freshHashes.bind(packs);
      if (isWriter(process))
        packs.freshHashes = (pack) =>
          freshHashes(pack).then(({ table, hashes }) => ({ table: withoutBases(table), hashes }));
    },
  },
  'writer 2: ask the round about a new base': {
    needsNoNodes: true,
    repository(process) {
      // The writer sees no round. It shares no page either.
      const { backend, packs } = process.repository;
      if (!isWriter(process)) return;
      const getCell = backend.getCell.bind(backend);
      backend.getCell = async (key) => {
        const cell = await getCell(key);
        if (key !== 'round.cell' || !phaseIn(cell?.bytes)) return cell;
        const closed = encodeDocument({ ...CELL, version: 2 }, { key, nonce: '0'.repeat(32), value: null });
        return { ...cell, bytes: closed };
      };
      const freshHashes = packs.freshHashes.bind(packs);
      packs.freshHashes = (pack) => freshHashes(pack).then(({ table, hashes }) => ({ table, hashes: hashes.fill(0) }));
    },
  },
  'collector 1 and 4: mark the bases of deltas': {
    needsNoNodes: true,
    repository: (process) => void (isCollector(process) && blindToBases(process.repository)),
  },
  'writer 4: create the outcome': only(isWriter, (process) => ({
    create: async (key, bytes) => key.startsWith('commits/') || process.create(key, bytes),
  })),
  'writer 4 and 5: check that the marker stands': only(isWriter, (process) => ({
    get: async (key, options) => (key.startsWith('commits/markers/') ? PRESENT : process.get(key, options)),
  })),
  'reader: put a lease': only(isReader, (process) => ({
    put: async () => void process.leaseTimesMs.push(process.environment.scheduler.nowMs),
  })),
  'reader: read the round': only(isReader, blindToRound),
  'collector 3: wait for the markers': only(isCollector, hiddenFromSecondMark('commits/markers/')),
  'collector 3: abort expired markers': only(isCollector, (process) => ({
    create: async (key, bytes) => key.startsWith('commits/') || process.create(key, bytes),
  })),
  'collector 4: mark from outcomes': only(isCollector, (process) => ({
    list: (prefix) => (prefix === 'commits/outcomes/' ? nothing() : process.list(prefix)),
  })),
  'collector 4: mark again from refs': only(isCollector, hiddenFromSecondMark('refs/')),
  'collector 4: mark again from leases': only(isCollector, hiddenFromSecondMark('leases/')),
  'collector 4: mark from uncondemned records': only(isCollector, hiddenFromSecondMark('snapshots/')),
  'collector: fence a stalled writer': only(isCollector, (process) => ({
    replaceCell: async (key, bytes, version) =>
      key === 'round.cell' ? process.replaceCell(key, bytes, version) : 'skipped',
  })),
  'collector 5: stage a replacement and read the round again': only(isCollector, (process) => {
    const held = new Map<string, Buffer>();
    return {
      stage: async (key, bytes) => {
        held.set(key, bytes);
        return process.stage(key, bytes);
      },
      completeStaged: async (staged) =>
        (await process.completeStaged(staged)) || process.put(staged.key, held.get(staged.key)!).then(() => true),
    };
  }),
};
