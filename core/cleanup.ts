/** Undoes steps in reverse order. It stands in for AsyncDisposableStack, which Node 20 lacks. */
export class Cleanup implements AsyncDisposable {
  #steps: Array<() => unknown> = [];

  defer(step: () => unknown): void {
    this.#steps.push(step);
  }

  use<T extends AsyncDisposable>(resource: T): T {
    this.defer(() => resource[Symbol.asyncDispose]());
    return resource;
  }

  /** Hands the steps to a new owner, once set-up has succeeded. */
  move(): Cleanup {
    const moved = new Cleanup();
    moved.#steps = this.#steps.splice(0);
    return moved;
  }

  /** Runs every step even when one fails, then throws the first failure. */
  async [Symbol.asyncDispose](): Promise<void> {
    const failures: unknown[] = [];
    for (const step of this.#steps.splice(0).reverse()) {
      try {
        await step();
      } catch (error) {
        failures.push(error);
      }
    }
    if (failures.length > 0) throw failures[0];
  }
}
