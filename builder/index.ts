export { type BuildRequest, buildTemplate } from './build-template.js';
export { exportOverlaybd } from './overlaybd/export.js';
export { openOverlaybdDisk, resolveForeignDisk } from './overlaybd/lazy-disk.js';
