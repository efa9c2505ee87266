export * from './backends/backend.js';
