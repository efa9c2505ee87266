// For a library that calls select(), which ends the process when it is given a descriptor of 1024 or more.
import { closeSync, openSync } from 'node:fs';

const FD_SETSIZE = 1024;
/** More than one, because another thread may open something just when one has been given up. */
const SPARE_COUNT = 8;

const spares: number[] = [];

/** Holds on to some low descriptors, where there are any. */
export function keepLowDescriptors(): void {
  while (spares.length < SPARE_COUNT) {
    const fd = openSync('/dev/null', 'r');
    if (fd >= FD_SETSIZE) {
      closeSync(fd);
      return;
    }
    spares.push(fd);
  }
}

/** The number that the next descriptor gets unless another thread is faster, or undefined if it cannot be a low one. */
export function freeLowDescriptor(): number | undefined {
  keepLowDescriptors();
  const lowest = openSync('/dev/null', 'r');
  closeSync(lowest);
  if (lowest < FD_SETSIZE) return lowest;
  const spare = spares.pop();
  if (spare !== undefined) closeSync(spare);
  return spare;
}
