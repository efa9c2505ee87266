import { constants } from 'node:os';
import { getSystemErrorName } from 'node:util';
import { lazyPackage } from './lazy-package.js';

export const koffi = lazyPackage<typeof import('koffi')>('koffi');

/**
 * Binds a C library function that Node does not offer, on first call. The result throws a system
 * error, with `code` set as Node's own are, when the function returns -1.
 */
export function systemCall<Arguments extends unknown[]>(prototype: string): (...args: Arguments) => number {
  let bound: ((...args: Arguments) => number | bigint) | undefined;
  return (...args) => {
    bound ??= koffi().load(null).func(prototype);
    const result = Number(bound(...args));
    if (result !== -1) return result;
    const errno = -(koffi().errno() || constants.errno.EIO);
    const code = getSystemErrorName(errno);
    throw Object.assign(new Error(`${code}: ${/\w+(?=\()/.exec(prototype)?.[0]}`), { code, errno });
  };
}
