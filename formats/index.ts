export * from './oci/config.js';
export * from './oci/digests.js';
export { checkDocumentSize, MAX_DOCUMENT_BYTES } from './oci/json-document.js';
export * from './oci/manifest.js';
export * from './oci/platform.js';
export * from './overlaybd/index.js';
export * from './snapshot/index.js';
