import { createRequire } from 'node:module';

/**
 * Loads a CommonJS package on first use. Native libraries cost tens of milliseconds each, which a
 * command that never calls them should not pay. A `shortcut` to the same exports is tried first.
 */
export function lazyPackage<T>(name: string, shortcut?: string): () => T {
  let loaded: T | undefined;
  function load(): T {
    const require = createRequire(import.meta.url);
    try {
      if (shortcut) return require(shortcut);
    } catch {
      // The package knows more places to look, and explains a failure.
    }
    return require(name);
  }
  return () => {
    loaded ??= load();
    return loaded;
  };
}
