export { SnapyardError } from './core/index.js';
export * from './library/index.js';
