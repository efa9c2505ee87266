export type { BootOptions, DiskSource } from './boot.js';
export type { Capture } from './capture.js';
export { checkPlatform, restoreNeeds } from './facts.js';
export { lockFolder } from './folder-lock.js';
export { Host } from './host.js';
export type { Machine } from './machine.js';
export { checkRestoredSize, chooseSize, type WantedSize } from './size.js';
export { commitBootedTemplate, type TemplateRequest } from './template.js';
export { claimFolder, lockWork } from './work-lock.js';
