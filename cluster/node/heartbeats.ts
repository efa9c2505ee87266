import { setTimeout as delay } from 'node:timers/promises';
import { errorMessage, log } from '../../core/index.js';
import type { Orchestrator } from '../../runtime/index.js';
import type { Link, Member } from '../link.js';
import { SCHEDULER_CALLS } from '../protocol.js';
import type { NodeReport } from './report.js';

const BEATS_PER_TIMEOUT = 10;
const FIRST_INTERVAL_MS = 1000;

interface Recipient extends Member {
  /** The holdings that it is known to have, as JSON. */
  holdings?: string;
  failure?: string;
  intervalMs: number;
}

/** Tells every scheduler that this node lives, and what it has. */
export class Heartbeats {
  readonly #recipients: Recipient[];
  #sureUntilMs = 0;
  #isVerifying = false;

  constructor(
    private readonly node: Orchestrator,
    private readonly report: NodeReport,
    private readonly link: Link,
    schedulers: readonly Member[],
  ) {
    this.#recipients = schedulers.map(({ url }) => ({ url, intervalMs: FIRST_INTERVAL_MS }));
  }

  /** False while the node may have been given up for dead, as after a freeze, so that only the records can tell. */
  get isSureOfItsSandboxes(): boolean {
    return performance.now() < this.#sureUntilMs;
  }

  /** Each scheduler has its own loop, so that one which hangs delays no other. */
  start(signal: AbortSignal): void {
    const keepBeating = async (recipient: Recipient): Promise<void> => {
      do await this.#beat(recipient);
      while (await delay(recipient.intervalMs, true, { signal }).catch(() => false));
    };
    for (const recipient of this.#recipients) void keepBeating(recipient);
  }

  /** For news that should not wait. */
  async beatNow(): Promise<void> {
    await Promise.all(this.#recipients.map((recipient) => this.#beat(recipient)));
  }

  async #beat(recipient: Recipient): Promise<void> {
    const sentMs = performance.now();
    try {
      const current = this.report.holdings();
      const text = JSON.stringify(current);
      const heartbeat = { facts: this.report.facts(), holdings: text === recipient.holdings ? undefined : current };
      const { timeoutMs, hasHoldings } = await this.link.call(recipient, SCHEDULER_CALLS.heartbeat, heartbeat);
      if (recipient.failure) log.info(`The scheduler ${recipient.url} answers.`);
      recipient.failure = undefined;
      recipient.holdings = hasHoldings ? text : undefined;
      recipient.intervalMs = timeoutMs / BEATS_PER_TIMEOUT;
      void this.#beSureUntil(sentMs + timeoutMs);
    } catch (error) {
      recipient.holdings = undefined;
      if (recipient.failure !== errorMessage(error)) log.warn(errorMessage(error));
      recipient.failure = errorMessage(error);
    }
  }

  /** No node takes a sandbox from one that a scheduler has heard within its timeout. */
  async #beSureUntil(untilMs: number): Promise<void> {
    if (this.#isVerifying) return;
    try {
      this.#isVerifying = !this.isSureOfItsSandboxes;
      if (this.#isVerifying) await this.node.verify(this.node.list().map(({ id }) => id));
      this.#sureUntilMs = Math.max(this.#sureUntilMs, untilMs);
    } catch (error) {
      log.warn(`This node cannot tell whether it still owns its sandboxes: ${errorMessage(error)}`);
    } finally {
      this.#isVerifying = false;
    }
  }
}
