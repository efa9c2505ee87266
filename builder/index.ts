export { type BuildRequest, buildTemplate } from './build-template.js';
export { exportOverlaybd } from './overlaybd/export.js';
export { openOverlaybdDisk, resolveForeignDisk } from './overlaybd/lazy-disk.js';
export type { Base, BuildLog, Stage, Step } from './recipe.js';
export { isOnUnlistedLocalPort } from './registry/addresses.js';
export { StepError } from './steps/run-stages.js';
