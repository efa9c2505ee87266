import { collect, present, toSnapyardError } from '../core/index.js';
import * as useCases from '../node/index.js';
import type { FileMethods } from './file-types.js';

const explain = (error: unknown): Promise<never> => Promise.reject(toSnapyardError(error));

export function fileMethods(node: useCases.Node): FileMethods {
  return {
    files: {
      ls: (ref, path, options) =>
        collect(useCases.rowsOf(useCases.listFiles(node, ref, { ...options, path }))).catch(explain),
      async *cat(ref, path, options = {}): AsyncGenerator<Uint8Array> {
        try {
          yield* useCases.readFile(node, ref, path, options);
        } catch (error) {
          throw toSnapyardError(error);
        }
      },
      cp: (ref, path, destination, options = {}) =>
        useCases.copyFiles(node, ref, path, destination, options).catch(explain),
      diff: (refA, refB, path, options) =>
        collect(useCases.rowsOf(useCases.diffFiles(node, refA, refB, { ...options, path }))).catch(explain),
    },
    exportOci: (ref, oci, options) =>
      useCases
        .exportSnapshot(node, ref, { ...options, oci })
        .then(({ id, digest }) => ({ id, digest: present(digest) }), explain),
  };
}
