import { koffi } from '../../core/index.js';

/** Binds a C library function on first call, and runs it in the thread pool. Its errno is lost. */
export function backgroundCall<Arguments extends unknown[]>(
  prototype: string,
): (...args: Arguments) => Promise<number> {
  let bound: { async(...args: unknown[]): void } | undefined;
  return (...args) =>
    new Promise((resolve, reject) => {
      bound ??= koffi().load(null).func(prototype);
      bound.async(...args, (error: unknown, result: number | bigint) =>
        error ? reject(error) : resolve(Number(result)),
      );
    });
}
