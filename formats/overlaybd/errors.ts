import { badInput, damaged, type SnapyardError } from '../../core/index.js';

export function damagedLayer(fault: string, cause?: unknown): SnapyardError {
  return damaged(
    'overlaybd-damaged',
    `An overlaybd layer is damaged: ${fault}.`,
    'Convert or push the image again.',
    cause,
  );
}

export function unsupportedLayer(feature: string): SnapyardError {
  return badInput(
    'overlaybd-unsupported',
    `This overlaybd image cannot be read: ${feature}.`,
    'Use the image that it was converted from, or convert that again with the default options.',
  );
}
