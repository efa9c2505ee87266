import { fork } from 'node:child_process';
import { Socket } from 'node:net';
import { setTimeout as delay } from 'node:timers/promises';
import type { NodeStorage, Observation } from '../../cache/index.js';
import { abortable, Caller, entryPoint, logFailure, toSnapyardError, unavailable } from '../../core/index.js';
import type { SnapshotRecord } from '../../formats/index.js';
import type { CaptureManifest } from './capture-folder.js';
import type { Parents } from './capture-store.js';
import { CommitService } from './commit-service.js';

/** A stop does not wait long for what only saves time. */
const LEARNING_WAIT_MS = 3000;

const PING_INTERVAL_MS = 10_000;
/** A child that has missed so many is killed, and its commits are made again. */
const MAX_MISSED_PINGS = 6;

type Connection = Pick<Caller<CommitService>, 'call'> & { close(): void };

/** Prune leaves the snapshot until this is disposed of, or until the store has been away for a while. */
export interface HeldCommit extends AsyncDisposable {
  record: SnapshotRecord;
}

/** The owner's side of a `CommitService`, which runs in a child process or in this one. */
export class Committer implements AsyncDisposable {
  #connection: Connection | undefined;
  #lastId = 0;
  #learning: Promise<void> = Promise.resolve();

  constructor(
    private readonly storage: NodeStorage,
    private readonly isInChild: boolean,
  ) {
    // The first pause would otherwise wait for it to load.
    if (isInChild) this.#connect();
  }

  async commit(
    manifest: CaptureManifest,
    parents: Parents,
    { onStored, signal }: { onStored(record: SnapshotRecord): void; signal: AbortSignal | undefined },
  ): Promise<HeldCommit> {
    const [service, id] = [this.#connect(), ++this.#lastId];
    const end = (): Promise<void> =>
      service.call('end', id).catch(logFailure('A marker is left for prune to clear', 'debug'));
    try {
      onStored(await abortable(service.call('store', id, manifest, parents), signal));
      return { record: await abortable(service.call('outcome', id), signal), [Symbol.asyncDispose]: end };
    } catch (error) {
      void end();
      throw error;
    }
  }

  learn(observation: Observation): void {
    const learning = this.#connect()
      .call('learn', observation)
      .catch(logFailure('A working set was not learnt', 'debug'));
    this.#learning = Promise.all([this.#learning, learning]).then(() => {});
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await Promise.race([this.#learning, delay(LEARNING_WAIT_MS, undefined, { ref: false })]);
    this.#connection?.close();
  }

  #connect(): Connection {
    if (this.#connection) return this.#connection;
    const connection = this.isInChild ? this.#startChild() : this.#startHere();
    this.#connection = connection;
    connection.call('start', this.storage.settings).catch(logFailure('Commits have no process yet', 'debug'));
    return connection;
  }

  #startHere(): Connection {
    const service = new CommitService(async () => this.storage);
    return { call: async (method, ...args) => Reflect.apply(service[method], service, args), close: () => {} };
  }

  #startChild(): Connection {
    const child = fork(entryPoint('commit.process'), {
      // It must outlive a terminal's Ctrl-C, and hold none of our own pipes if a frozen folder keeps it from ending.
      detached: true,
      stdio: ['ignore', 'ignore', 'pipe', 'ipc'],
      execArgv: [],
      serialization: 'advanced',
    });
    const caller = new Caller<CommitService>(child);
    let missedPings = 0;
    const watchdog = setInterval(() => {
      if (++missedPings > MAX_MISSED_PINGS) child.kill('SIGKILL');
      const onAnswer = (): void => {
        missedPings = 0;
      };
      caller.call('ping').then(onAnswer, onAnswer);
    }, PING_INTERVAL_MS).unref();
    const end = (cause?: unknown): void => {
      clearInterval(watchdog);
      if (this.#connection === connection) this.#connection = undefined;
      const hint = 'It is started again. If it was killed, see whether memory ran out.';
      caller.end(
        cause ? toSnapyardError(cause) : unavailable('writer-ended', 'The process that commits has ended.', hint),
      );
    };
    child.on('error', end).once('disconnect', end).unref();
    if (child.stderr instanceof Socket) child.stderr.on('data', (text) => process.stderr.write(text)).unref();
    const connection: Connection = {
      call: (method, ...args) => caller.call(method, ...args),
      close: () => void (child.connected && child.disconnect()),
    };
    return connection;
  }
}
