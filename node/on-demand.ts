// The use cases that need the runtime or the builder load them at their first call.
import type * as Builder from '../builder/index.js';
import type * as BuildList from './build-list/build-list.js';
import type * as Doctor from './doctor.js';
import type * as Mount from './mount.js';
import type * as Run from './run.js';

export const build: typeof Builder.buildTemplate = async (...args) =>
  (await import('../builder/index.js')).buildTemplate(...args);
export const obtainStartDisk: typeof Builder.obtainStartDisk = async (...args) =>
  (await import('../builder/index.js')).obtainStartDisk(...args);
export const isLocalImage = async (image: string): Promise<boolean> =>
  (await import('../builder/index.js')).findLocalImage(image) !== undefined;
export const buildList: typeof BuildList.buildList = async function* (...args) {
  yield* (await import('./build-list/build-list.js')).buildList(...args);
};
export const diagnose: typeof Doctor.diagnose = async (...args) => (await import('./doctor.js')).diagnose(...args);
export const mount: typeof Mount.mount = async (...args) => (await import('./mount.js')).mount(...args);
export const run: typeof Run.run = async (...args) => (await import('./run.js')).run(...args);
