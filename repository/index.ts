export * from './backends/backend.js';
export * from './backends/open.js';
export * from './backends/posix/posix-backend.js';
