import { errorMessage, log, logFailure } from '../../core/index.js';
import type { Driver } from '../drivers/driver.js';
import { openSpare, type SlotRequest, type Spare } from './vmm-slot.js';

/** Refilling waits a moment, so that it does not take a core from the start that emptied the pool. */
const REFILL_DELAY_MS = 250;
const MAX_KINDS = 4;

interface Kind {
  driver: Driver;
  request: SlotRequest;
  spares: Spare[];
}

/** Network namespaces with VMM processes in them, for the kinds of machine that were asked for last. */
export class WarmPool implements AsyncDisposable {
  /** Least recently asked for first. */
  readonly #kinds = new Map<string, Kind>();
  readonly #stop = new AbortController();
  /** Set from the first start after a refill until the next refill has ended. */
  #timer: NodeJS.Timeout | undefined;
  #refilling: Promise<void> = Promise.resolve();

  constructor(private readonly sparesPerKind: number) {}

  /** A waiting VMM if there is one, and otherwise a new one. */
  async take(driver: Driver, request: SlotRequest, signal?: AbortSignal): Promise<Spare> {
    const { rules = {}, ...general } = request;
    const hasRules = rules.internet === false || !!rules.allowOut?.length || !!rules.denyOut?.length;
    const { spares } = this.#want(driver, general);
    // User networking fixes its rules when the VMM starts.
    const spare = hasRules && spares[0]?.network.kind === 'user' ? undefined : spares.shift();
    if (!spare) return openSpare(driver, request, signal);
    try {
      if (hasRules) await spare.network.setRules(rules);
      return spare;
    } catch (error) {
      await spare[Symbol.asyncDispose]();
      throw error;
    }
  }

  async [Symbol.asyncDispose](): Promise<void> {
    this.#stop.abort();
    clearTimeout(this.#timer);
    await this.#refilling;
    await this.#trim(0);
  }

  #want(driver: Driver, request: SlotRequest): Kind {
    const key = JSON.stringify([driver.identity, request.size.cpus, request.size.memoryBytes]);
    const kind = this.#kinds.get(key) ?? { driver, request, spares: [] };
    this.#kinds.delete(key);
    this.#kinds.set(key, kind);
    if (this.sparesPerKind === 0 || this.#stop.signal.aborted) return kind;
    this.#timer ??= setTimeout(() => {
      this.#refilling = this.#refill();
    }, REFILL_DELAY_MS);
    return kind;
  }

  async #refill(): Promise<void> {
    const { signal } = this.#stop;
    try {
      while (!signal.aborted) {
        await this.#trim(MAX_KINDS);
        const [emptiest] = [...this.#kinds.values()].reverse().sort((a, b) => a.spares.length - b.spares.length);
        if (!emptiest || emptiest.spares.length >= this.sparesPerKind) return;
        const { driver, request, spares } = emptiest;
        const spare = await openSpare(driver, request, signal);
        spares.push(spare);
        void spare.vmm.exited.then(() => dropIfWaiting(spares, spare));
      }
    } catch (error) {
      if (!signal.aborted) log.warn(`The warm pool could not be refilled: ${errorMessage(error)}`);
    } finally {
      this.#timer = undefined;
    }
  }

  async #trim(kindsToKeep: number): Promise<void> {
    const surplus = [...this.#kinds].slice(0, Math.max(0, this.#kinds.size - kindsToKeep));
    for (const [key] of surplus) this.#kinds.delete(key);
    await Promise.all(
      surplus.flatMap(([, { spares }]) => spares.splice(0)).map((spare) => spare[Symbol.asyncDispose]()),
    );
  }
}

async function dropIfWaiting(spares: Spare[], spare: Spare): Promise<void> {
  if (!spares.includes(spare)) return;
  spares.splice(spares.indexOf(spare), 1);
  await Promise.resolve(spare[Symbol.asyncDispose]()).catch(
    logFailure('A VMM that ended while it waited has left something behind'),
  );
}
