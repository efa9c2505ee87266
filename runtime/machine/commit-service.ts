import { Learner, type NodeStorage, type Observation } from '../../cache/index.js';
import { answerCalls, configureLog, Gate, present, type Settings } from '../../core/index.js';
import type { SnapshotRecord } from '../../formats/index.js';
import type { OpenStorage } from '../block/service.js';
import { keepReturningFreedMemory } from '../system/freed-memory.js';
import type { CaptureManifest } from './capture-folder.js';
import { CaptureStore, type Parents } from './capture-store.js';

interface Commit {
  won: Promise<SnapshotRecord>;
  end(): Promise<unknown>;
}

/**
 * Commits sandboxes' captures. Each keeps its marker, and so is safe from prune, until it is ended.
 * It also stores what sandboxes teach, which is work of the same kind.
 */
export class CommitService {
  readonly #learner = new Learner(async () => (await present(this.#storage)).cache());
  readonly #commits = new Map<number, Commit>();
  #storage: Promise<NodeStorage> | undefined;

  constructor(private readonly openStorage: OpenStorage) {}

  start(settings: Settings): void {
    this.#storage = this.openStorage(settings);
    // Each commit reports that.
    this.#storage.catch(() => {});
  }

  /** Gives the record as soon as it is stored, so that its pins can be prepared while the commit wins. */
  store(id: number, manifest: CaptureManifest, parents: Parents): Promise<SnapshotRecord> {
    return new Promise((onStored, onFailed) => {
      const [stop, released] = [new AbortController(), new Gate()];
      let finished: Promise<unknown>;
      const won = new Promise<SnapshotRecord>((resolve, reject) => {
        const beforePublish = async (record: SnapshotRecord): Promise<void> => {
          resolve(record);
          await released.wait();
        };
        const options = { isAwaited: true, onStored, beforePublish };
        finished = present(this.#storage)
          .then((storage) => new CaptureStore(storage).commit(manifest, parents, options, { signal: stop.signal }))
          .catch(reject);
      });
      won.catch(onFailed);
      const end = (): Promise<unknown> => {
        stop.abort();
        released.open();
        return finished;
      };
      this.#commits.set(id, { won, end });
    });
  }

  /** It is another record if the commit had to be made again. */
  outcome(id: number): Promise<SnapshotRecord> {
    return present(this.#commits.get(id)).won;
  }

  ping(): void {}

  learn(observation: Observation): Promise<void> {
    return this.#learner.learn(observation);
  }

  async end(id: number): Promise<void> {
    const commit = this.#commits.get(id);
    this.#commits.delete(id);
    await commit?.end();
  }
}

/** Makes this process commit for its parent, and end with it. */
export function serveCommits(open: OpenStorage): void {
  const service = new CommitService((settings) => {
    configureLog({ level: settings.logLevel ?? 'info', format: 'json' });
    // What it stores reaches peers through the cache.
    return open({ ...settings, p2p: false });
  });
  answerCalls(service);
  keepReturningFreedMemory();
  process.stderr.on('error', () => {});
  for (const signal of ['SIGINT', 'SIGTERM', 'SIGHUP']) process.on(signal, () => {});
  // An exit would wait for threads that a stalled folder holds. What is cut short is committed again.
  process.once('disconnect', () => process.kill(process.pid, 'SIGKILL'));
}
