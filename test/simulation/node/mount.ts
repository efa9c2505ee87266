// The mount's process. Its service is the real one, but no kernel lies over it and no cache under it.
import { EventEmitter } from 'node:events';
import type { NodeStorage } from '../../../cache/index.js';
import { damaged, errorToData, PAGE_BYTES } from '../../../core/index.js';
import type { SnapshotRecord } from '../../../formats/index.js';
import type { ServedFiles } from '../../../runtime/block/served-files.js';
import { BlockService } from '../../../runtime/block/service.js';
import { walkPart } from '../audit.js';
import { HARD_CASES } from '../cases.js';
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

/** The kernel's side. A request waits for a process, and goes to the next if that one dies. */
export class Connection {
  #files: ServedFiles | undefined;
  readonly #unanswered = new Set<() => void>();

  request<T>(make: (files: ServedFiles) => T | Promise<T>) {
    return new Promise<T>((resolve, reject) => {
      const send = async () => {
        const files = this.#files;
        if (!files) return;
        const answer = (async () => make(files))();
        await answer.catch(() => {});
        if (files === this.#files && this.#unanswered.delete(send)) answer.then(resolve, reject);
      };
      this.#unanswered.add(send);
      void send();
    });
  }

  serveBy(files: ServedFiles | undefined) {
    this.#files = files;
    for (const send of this.#unanswered) send();
  }
}

/** What `fork` gives. It stalls and ends with its daemon. */
export class MountProcess extends EventEmitter {
  connected = true;
  readonly #service: BlockService;
  readonly #served = new Set<string>();
  #lastCallMs = 0;
  #isDead = false;

  constructor(
    private readonly daemon: SimulatedProcess,
    private readonly connection: Connection,
  ) {
    super();
    const transport = (files: ServedFiles) => {
      connection.serveBy(files);
      return { async [Symbol.asyncDispose]() {} };
    };
    this.#service = new BlockService(transport, async (settings) => storageOf(daemon, settings));
  }

  send({ id, method, args }: { id: number; method: string; args: unknown[] }) {
    const { scheduler, dice, reach } = this.daemon.environment;
    // The owner goes on to change its own.
    const sent = method === 'takeOver' || method === 'serve' ? copyOfLayout(args) : args;
    const answer = async () => {
      if (this.#isDead) return;
      if (sent[1] instanceof Map) for (const name of sent[1].keys()) this.#served.add(name);
      const outcome = await (async () => this.#service[method](...sent))().then(
        (value) => ({ id, value }),
        (error) => ({ id, error: errorToData(error) }),
      );
      const isKilled =
        CHANGES.includes(method) && dice.chance(this.daemon.weather.failure * (method === 'seal' ? 30 : 5));
      if (!isKilled) return void (this.#isDead || this.emit('message', outcome));
      // The guest writes on, while the reply is still on its way.
      if (method === 'seal') reach(HARD_CASES.unansweredSeal);
      this.daemon.after(dice.below(100), () => this.kill());
    };
    // Calls arrive in order.
    this.#lastCallMs = Math.max(this.#lastCallMs, scheduler.nowMs + dice.below(5));
    this.daemon.after(this.#lastCallMs - scheduler.nowMs, answer);
  }

  /** Call it in its daemon. */
  kill() {
    if (this.#isDead || !this.connected) return;
    this.daemon.environment.note(`the mount's process of ${this.daemon.role} is killed`);
    this.#isDead = true;
    this.connection.serveBy(undefined);
    if (this.#served.size > 0) void this.#service.remove([...this.#served]);
    this.daemon.after(5, () => this.emit('exit', null, 'SIGKILL'));
  }

  disconnect() {
    this.connected = false;
    this.daemon.after(5, () => this.emit('exit', 0, null));
  }
}

const CHANGES = ['serve', 'seal', 'rebase', 'remove', 'takeOver'];

function copyOfLayout([entries, ids]: unknown[]) {
  const copy = (entry) => ({ ...entry, ...(entry.disks && { disks: structuredClone(entry.disks) }) });
  return [Array.isArray(entries) ? entries.map(copy) : copy(entries), new Map(ids as Map<string, number>)];
}
