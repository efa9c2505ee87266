export * from './part-reader.js';
