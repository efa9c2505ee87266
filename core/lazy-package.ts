import { closeSync, openSync } from 'node:fs';
import { createRequire } from 'node:module';
import { devNull } from 'node:os';
import { isOutOfDescriptors, toSnapyardError } from './errors.js';

/**
 * Loads a CommonJS package on first use. Native libraries cost tens of milliseconds each, which a
 * command that never calls them should not pay. A `shortcut` to the same exports is tried first.
 */
export function lazyPackage<T>(name: string, shortcut?: string): () => T {
  let loaded: T | undefined;
  function load(): T {
    refuseWithoutDescriptor();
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

/** With no descriptor left, Node would take a package's manifest for missing, and remember that. */
function refuseWithoutDescriptor(): void {
  try {
    closeSync(openSync(devNull, 'r'));
  } catch (error) {
    if (isOutOfDescriptors(error)) throw toSnapyardError(error);
  }
}
