export { SnapyardError } from './core/index.js';
