import * as z from 'zod/mini';

// Ids and nonces become parts of keys, so their shape is checked when they are read.
export const idField = z.string().check(z.regex(/^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$/));
export const nonceField = z.string().check(z.regex(/^[0-9a-f]{32}$/));
export const digestField = z.string().check(z.regex(/^[0-9a-f]{64}$/));
export const countField = z.int().check(z.nonnegative());
export const bytesField = z.custom<Buffer>((value) => Buffer.isBuffer(value));
