// Calls from a process to its child, over Node's IPC channel.
import type { ChildProcess } from 'node:child_process';
import { type ErrorData, errorFromData, errorToData, type SnapyardError } from './errors.js';

type Methods<Service> = { [Name in keyof Service]: (...args: never[]) => unknown };

interface Call {
  id: number;
  method: string;
  args: unknown[];
}

type Outcome = { id: number; value: unknown } | { id: number; error: ErrorData };

/** Answers the parent's calls. Each starts in the order in which it was sent. */
export function answerCalls(service: object): void {
  process.on('message', async ({ id, method, args }: Call) => {
    let outcome: Outcome;
    try {
      outcome = { id, value: await Reflect.apply(Reflect.get(service, method), service, args) };
    } catch (error) {
      outcome = { id, error: errorToData(error) };
    }
    process.send?.(outcome, undefined, undefined, () => {});
  });
}

export class Caller<Service extends Methods<Service>> {
  readonly #pending = new Map<number, (outcome: Outcome) => void>();
  #lastId = 0;
  #ended: ErrorData | undefined;

  constructor(private readonly child: ChildProcess) {
    child.on('message', (outcome: Outcome) => this.#pending.get(outcome.id)?.(outcome));
  }

  call<Name extends keyof Service & string>(
    method: Name,
    ...args: Parameters<Service[Name]>
  ): Promise<Awaited<ReturnType<Service[Name]>>> {
    if (this.#ended) return Promise.reject(errorFromData(this.#ended));
    const id = ++this.#lastId;
    return new Promise((resolve, reject) => {
      this.#pending.set(id, (outcome) => {
        this.#pending.delete(id);
        if ('error' in outcome) reject(errorFromData(outcome.error));
        else resolve(outcome.value as Awaited<ReturnType<Service[Name]>>);
      });
      // A send fails only when the process has gone or never came, and then `end` follows.
      this.child.send?.({ id, method, args } satisfies Call, () => {});
    });
  }

  /** Fails every call, now and later. */
  end(reason: SnapyardError): void {
    this.#ended ??= errorToData(reason);
    for (const [id, settle] of this.#pending) settle({ id, error: this.#ended });
  }
}
