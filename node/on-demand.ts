// The use cases that need the runtime or the builder load them at their first call.
import type { buildTemplate } from '../builder/index.js';
import type * as BuildList from './build-list/build-list.js';
import type * as Mount from './mount.js';
import type * as Run from './run.js';

export const build: typeof buildTemplate = async (...args) =>
  (await import('../builder/index.js')).buildTemplate(...args);
export const buildList: typeof BuildList.buildList = async function* (...args) {
  yield* (await import('./build-list/build-list.js')).buildList(...args);
};
export const mount: typeof Mount.mount = async (...args) => (await import('./mount.js')).mount(...args);
export const run: typeof Run.run = async (...args) => (await import('./run.js')).run(...args);
