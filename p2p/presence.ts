import { setTimeout as delay } from 'node:timers/promises';
import { cacheChangeMark, surveyHoldings } from '../cache/index.js';
import {
  abortable,
  errorMessage,
  type ListenAddress,
  log,
  logFailure,
  realWorld,
  type Settings,
} from '../core/index.js';
import { Announcer, unitsOf } from './announcer.js';
import type { ClusterKey } from './cluster-key.js';
import type { Holders } from './holders.js';
import { IrohChannel } from './iroh-channel.js';
import { type Members, RENEWAL_MS } from './members.js';
import type { Unit } from './peer-choice.js';
import type { Announcement } from './protocol.js';

const POLL_MS = 200;
/** Surveying a large cache takes a while, so it is given at most this share of the time. */
const SURVEY_SHARE = 0.05;
/** Others learn of a new node at their next listing. */
const MAX_GREETED_PEERS = 64;
const LEAVE_TIMEOUT_MS = 3000;

/** Keeps this node known to its peers, and what it holds known to the owners. Every step is tried again later. */
export class Presence implements AsyncDisposable {
  readonly #stop = new AbortController();
  readonly #announcer: Announcer;
  #channel: IrohChannel | undefined;
  #loops: Promise<unknown> | undefined;
  #units = new Map<Unit, number>();
  #changeMark: string | undefined;
  #hasNews = false;
  #saving: Promise<void> = Promise.resolve();

  constructor(
    private readonly settings: Settings,
    private readonly self: string,
    private readonly members: Members,
    private readonly holders: Holders,
  ) {
    this.#announcer = new Announcer(self, async (to, message) => this.#channel?.send(to, message), realWorld);
  }

  async start(bound: ListenAddress, key: ClusterKey): Promise<void> {
    this.#channel = await IrohChannel.open(bound, this.self, key, (message) => this.#hear(message)).catch((error) => {
      const [reason] = errorMessage(error).split('\n');
      log.warn(`Nothing is announced to peers, because iroh did not start: ${reason}. Peers can still fetch.`);
      return undefined;
    });
    await this.#renew();
    const hello = { from: this.self, units: Buffer.alloc(0) };
    const greeted = this.members.peers.filter(({ address }) => address !== this.self).slice(0, MAX_GREETED_PEERS);
    this.#loops = Promise.allSettled([
      ...greeted.map(({ address }) =>
        this.#channel?.send(address, hello).catch(logFailure(`The peer ${address} was not greeted`, 'debug')),
      ),
      this.#repeat(RENEWAL_MS, () => this.#renew()),
      this.#channel && this.#repeat(POLL_MS, () => this.#announce()),
    ]);
  }

  async [Symbol.asyncDispose](): Promise<void> {
    this.#stop.abort();
    this.members.close();
    await this.#channel?.[Symbol.asyncDispose]();
    const signal = AbortSignal.timeout(LEAVE_TIMEOUT_MS);
    await abortable(Promise.all([this.#loops, this.#saving]), signal)
      .then(() => this.members.unregister(this.self, signal))
      .catch(logFailure('The entry is left to expire', 'debug'));
  }

  #hear(announcement: Announcement): void {
    const { from, units } = announcement;
    this.holders.note(announcement);
    if (this.members.add(from)) this.#saveMembers();
    else if (units.length > 0) return;
    this.#announcer.forget(from);
    this.#hasNews = true;
  }

  async #renew(): Promise<void> {
    const warn = (what: string) => (error: unknown) => {
      if (!this.#stop.signal.aborted) log.warn(`${what}: ${errorMessage(error)}`);
    };
    await this.members.register(this.self).catch(warn('This node cannot be entered among the peers'));
    await this.members.list().catch(warn('The peers cannot be listed'));
    this.members.add(this.self);
    this.#hasNews = true;
    this.#saveMembers();
    await this.#saving;
  }

  #saveMembers(): void {
    this.#saving = this.#saving
      .then(() => this.members.saveCopy())
      .catch(logFailure('The peers were not saved', 'debug'));
  }

  async #announce(): Promise<void> {
    const startedMs = performance.now();
    const changeMark = cacheChangeMark(this.settings);
    if (changeMark !== this.#changeMark) this.#units = unitsOf(await surveyHoldings(this.settings));
    else if (!this.#hasNews) return;
    const surveyMs = performance.now() - startedMs;
    [this.#changeMark, this.#hasNews] = [changeMark, false];
    await this.#announcer.announce(this.#units, this.members.peers);
    await delay(surveyMs / SURVEY_SHARE, undefined, { signal: this.#stop.signal });
  }

  async #repeat(pauseMs: number, step: () => Promise<void>): Promise<void> {
    for (;;) {
      await delay(pauseMs, undefined, { signal: this.#stop.signal });
      await step().catch(logFailure('Announcing failed', 'debug'));
    }
  }
}
