export { exportOverlaybd } from './overlaybd/export.js';
