export * from './open-cache.js';
