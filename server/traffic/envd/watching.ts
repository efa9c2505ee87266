// Watching directories: as a stream, and by polling, which is what the synchronous Python SDK does.
import { posix } from 'node:path';
import { z } from 'zod';
import { errorCode, ignoring, MiB, newNonce, notFound } from '../../../core/index.js';
import type { Agent, Change } from '../../../runtime/index.js';
import { type Call, openFiles, type Route, resolvePath } from './call.js';
import { serverStream, unary } from './connect-rpc.js';
import { Entries } from './entries.js';
import { ConnectError } from './failures.js';

/** Linux allows as many inotify instances by default. */
const MAX_WATCHERS_PER_SANDBOX = 128;
const MAX_UNPOLLED_BYTES = 4 * MiB;
const UNPOLLED_LIFETIME_MS = 3_600_000;

const EVENT_TYPES: Record<Change['kind'], string> = {
  created: 'EVENT_TYPE_CREATE',
  'moved-to': 'EVENT_TYPE_CREATE',
  modified: 'EVENT_TYPE_WRITE',
  removed: 'EVENT_TYPE_REMOVE',
  'moved-from': 'EVENT_TYPE_RENAME',
  attributes: 'EVENT_TYPE_CHMOD',
};

const Watch = z.object({
  path: z.string().optional(),
  recursive: z.boolean().default(false),
  includeEntry: z.boolean().default(false),
});
type Watch = z.output<typeof Watch>;
const WatcherId = z.object({ watcherId: z.string() });

/** Resolves once the watch is in place. It lasts until the call's signal aborts. */
async function startWatch({ path, recursive, includeEntry }: Watch, call: Call): Promise<AsyncIterable<object>> {
  const { agent } = call.sandbox;
  await using home = await openFiles(call);
  const root = resolvePath(call, home, path);
  const watcher = await agent.watch(root, { recursive, signal: call.signal });
  return (async function* () {
    await using files = includeEntry ? await openFiles(call) : undefined;
    const entries = files && new Entries(agent, files);
    for await (const { kind, path: name } of watcher.changes()) {
      const isThere = kind !== 'removed' && kind !== 'moved-from';
      const described = isThere ? entries?.describe(posix.join(root, name)) : undefined;
      yield { name, type: EVENT_TYPES[kind], entry: described && (await ignoring(['ENOENT', 'ENOTDIR'], described)) };
    }
  })();
}

/** Holds events between polls. A pause ends the guest's watch, and the next poll starts it again. */
class PolledWatcher {
  readonly sandboxId: string;
  readonly #user: string | undefined;
  readonly #expiry: NodeJS.Timeout;
  #events: object[] = [];
  #eventBytes = 0;
  #failure: unknown;
  #current: { agent: Agent; stopping: AbortController } | undefined;

  constructor(
    private readonly watch: Watch,
    call: Call,
    onExpiry: () => void,
  ) {
    this.sandboxId = call.sandboxId;
    this.#user = call.user;
    this.#expiry = setTimeout(onExpiry, UNPOLLED_LIFETIME_MS).unref();
  }

  async poll(call: Call): Promise<object[]> {
    this.#expiry.refresh();
    if (this.#current?.agent !== call.sandbox.agent) await this.start(call);
    if (this.#failure && this.#events.length === 0) throw this.#failure;
    this.#eventBytes = 0;
    return this.#events.splice(0);
  }

  async start(call: Call): Promise<void> {
    const stopping = new AbortController();
    this.#current?.stopping.abort();
    this.#current = { agent: call.sandbox.agent, stopping };
    const fail = (error: unknown): void => {
      if (!stopping.signal.aborted && errorCode(error) !== 'agent-disconnected') this.#failure = error;
      stopping.abort();
    };
    try {
      this.#collect(await startWatch(this.watch, { ...call, user: this.#user, signal: stopping.signal })).catch(fail);
    } catch (error) {
      fail(error);
      throw error;
    }
  }

  async #collect(events: AsyncIterable<object>): Promise<void> {
    for await (const event of events) {
      this.#eventBytes += JSON.stringify(event).length;
      if (this.#eventBytes > MAX_UNPOLLED_BYTES) {
        throw new ConnectError('resource_exhausted', 'Too many events came between two polls. Watch again.');
      }
      this.#events.push(event);
    }
  }

  stop(): void {
    clearTimeout(this.#expiry);
    this.#current?.stopping.abort();
  }
}

export function watchRoutes(): Record<string, Route> {
  const watchers = new Map<string, PolledWatcher>();
  const remove = (watcherId: string): void => {
    watchers.get(watcherId)?.stop();
    watchers.delete(watcherId);
  };
  const find = (watcherId: string, call: Call): PolledWatcher => {
    const watcher = watchers.get(watcherId);
    if (watcher?.sandboxId === call.sandboxId) return watcher;
    throw notFound('no-such-watcher', `There is no watcher ${JSON.stringify(watcherId)}.`, 'Create it again.');
  };
  return {
    'POST /filesystem.Filesystem/WatchDir': serverStream(Watch, { keepalive: {} }, async function* (watch, call) {
      const events = await startWatch(watch, call);
      yield { start: {} };
      for await (const event of events) yield { filesystem: event };
    }),
    'POST /filesystem.Filesystem/CreateWatcher': unary(Watch, async (watch, call) => {
      if (
        [...watchers.values()].filter((other) => other.sandboxId === call.sandboxId).length >= MAX_WATCHERS_PER_SANDBOX
      ) {
        throw new ConnectError('resource_exhausted', `A sandbox may have ${MAX_WATCHERS_PER_SANDBOX} watchers.`);
      }
      const watcherId = newNonce();
      const watcher = new PolledWatcher(watch, call, () => remove(watcherId));
      watchers.set(watcherId, watcher);
      try {
        await watcher.start(call);
      } catch (error) {
        remove(watcherId);
        throw error;
      }
      return { watcherId };
    }),
    'POST /filesystem.Filesystem/GetWatcherEvents': unary(WatcherId, async ({ watcherId }, call) => ({
      events: await find(watcherId, call).poll(call),
    })),
    'POST /filesystem.Filesystem/RemoveWatcher': unary(WatcherId, async ({ watcherId }, call) => {
      find(watcherId, call);
      remove(watcherId);
      return {};
    }),
  };
}
