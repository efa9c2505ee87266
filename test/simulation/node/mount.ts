// The mount's process. Its service is the real one, but no kernel lies over it and no cache under it.
import { EventEmitter } from 'node:events';
import type { NodeStorage } from '../../../cache/index.js';
import { damaged, errorToData, PAGE_BYTES } from '../../../core/index.js';
import type { SnapshotRecord } from '../../../formats/index.js';
import type { ServedFiles } from '../../../runtime/block/served-files.js';
import { BlockService } from '../../../runtime/block/service.js';
import { walkPart } from '../audit.js';
import { type Disk, pageOf } from '../pages.js';
import type { SimulatedProcess } from '../process.js';

/** Every read goes to the store, so a page that prune has taken is missed at once. */
function openSnapshot(daemon: SimulatedProcess, { id, parts }: SnapshotRecord) {
  const part = (name: string) => ({
    size: parts[name].size,
    readNow: () => undefined,
    read: (offset: number) =>
      daemon.request('read', `${id} ${name}`, () => {
        const pages: Disk = [];
        const loss = walkPart(daemon.environment.store, parts[name], pages);
        if (loss) throw damaged('missing-object', `The ${name} of ${id} has lost ${loss}.`, '');
        return pageOf(pages[offset / PAGE_BYTES] ?? 0);
      }),
  });
  return { part, hotRanges: async () => [], prefetchWorkingSets() {}, async [Symbol.asyncDispose]() {} };
}

export function storageOf(daemon: SimulatedProcess, settings: object) {
  const { repository } = daemon;
  const cache = { fetcher: { repository }, counters: {}, openSnapshot: (record) => openSnapshot(daemon, record) };
  return { settings, repository, cache: async () => cache } as unknown as NodeStorage;
}

/** What `fork` gives. It stalls and ends with its daemon. */
export class MountProcess extends EventEmitter {
  connected = true;
  files!: ServedFiles;
  readonly #service: BlockService;
  #lastCallMs = 0;

  constructor(private readonly daemon: SimulatedProcess) {
    super();
    const transport = (files: ServedFiles) => {
      this.files = files;
      return { [Symbol.dispose]() {} };
    };
    this.#service = new BlockService(transport, async (settings) => storageOf(daemon, settings));
  }

  send({ id, method, args }: { id: number; method: string; args: unknown[] }) {
    const { scheduler, dice } = this.daemon.environment;
    const answer = async () => {
      try {
        this.emit('message', { id, value: await this.#service[method](...args) });
      } catch (error) {
        this.emit('message', { id, error: errorToData(error) });
      }
    };
    // Calls arrive in order.
    this.#lastCallMs = Math.max(this.#lastCallMs, scheduler.nowMs + dice.below(5));
    this.daemon.after(this.#lastCallMs - scheduler.nowMs, answer);
  }

  disconnect() {
    this.connected = false;
    this.daemon.after(5, () => this.emit('exit', 0, null));
  }
}
