// Not through core/index.ts, so that a user's compiler reads none of the dependencies' types.
export { type ErrorKind, SnapyardError } from './core/errors.js';
export * from './library/index.js';
