export { openSnapyard } from './open.js';
export type * from './types.js';
