import { createRequire } from 'node:module';

/**
 * Loads a CommonJS package on first use. Native libraries cost tens of milliseconds each, which a
 * command that never calls them should not pay.
 */
export function lazyPackage<T>(name: string): () => T {
  let loaded: T | undefined;
  return () => {
    loaded ??= createRequire(import.meta.url)(name) as T;
    return loaded;
  };
}
