export type * from './file-types.js';
export { openSnapyard } from './open.js';
export type * from './types.js';
