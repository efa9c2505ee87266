export { exportOverlaybd } from './overlaybd/export.js';
export { openOverlaybdDisk, resolveForeignDisk } from './overlaybd/lazy-disk.js';
export type { Base, BuildLog, Stage, Step } from './recipe/recipe.js';
export { StepError } from './steps/run-stages.js';
export { type BuildRequest, buildTemplate } from './template/build-template.js';
