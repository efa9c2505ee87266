export { exportOverlaybd } from './overlaybd/export.js';
export { openOverlaybdDisk, resolveForeignDisk } from './overlaybd/lazy-disk.js';
export type { Base, BuildLog, Stage, Step } from './recipe/recipe.js';
export { prefixIds } from './sources/image-source.js';
export { findLocalImage, looksLikePath, openSource } from './sources/open-source.js';
export { openStaging } from './staging/folder.js';
export { StepError } from './steps/run-stages.js';
export { describeMachine } from './template/boot-template.js';
export { type BuildRequest, buildTemplate, checkRequest } from './template/build-template.js';
