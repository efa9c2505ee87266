import { systemCall } from '../../core/index.js';

export const fcntl = systemCall<[fd: number, command: number, value: number]>('int fcntl(int, int, long)');
