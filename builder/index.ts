export { type BuildRequest, buildTemplate } from './build-template.js';
export { exportOverlaybd } from './overlaybd/export.js';
