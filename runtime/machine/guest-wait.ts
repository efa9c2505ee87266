import { setTimeout as delay } from 'node:timers/promises';
import { abortable, linkedAbort } from '../../core/index.js';
import { timedOut } from '../agent/index.js';

/** A guest that keeps its disk busy must not buy more time than this many silences. */
const MAX_SILENCES = 12;

export interface GuestWait {
  /** Completes "when asked to". */
  action: string;
  /** How long the guest may go without answering and without using its files. */
  silenceMs: number;
  /** For how long it has not used them. A guest that waits for the store, or for room, is using them. */
  idleMs(): Promise<number>;
  signal?: AbortSignal;
}

/** Waits for an answer for as long as the guest makes progress, and otherwise fails with `agent-timeout`. */
export async function awaitGuest<T>(wait: GuestWait, ask: (signal: AbortSignal) => Promise<T>): Promise<T> {
  using ended = linkedAbort(wait.signal);
  const { silenceMs } = wait;
  const giveUp = async (): Promise<never> => {
    let waitedMs = 0;
    for (let leftMs = silenceMs; leftMs > 0 && waitedMs < MAX_SILENCES * silenceMs; ) {
      await delay(leftMs, undefined, { signal: ended.signal });
      waitedMs += leftMs;
      leftMs = silenceMs - (await wait.idleMs());
    }
    throw timedOut(wait.action, Math.round(waitedMs));
  };
  return await abortable(Promise.race([ask(ended.signal), giveUp()]), wait.signal);
}
