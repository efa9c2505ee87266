export type { ByteSource, ReadOptions } from './byte-source.js';
export { type OverlaybdLayer, readLayerIndex, unwrapLayer } from './layer-reader.js';
export { OverlaybdLayerWriter } from './layer-writer.js';
export { SECTOR_BYTES } from './lsmt-index.js';
export { overlaybdAnnotations, overlaybdLayersOf } from './manifest-marks.js';
export { OverlaybdStack } from './stack.js';
