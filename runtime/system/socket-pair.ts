import { systemCall } from '../../core/index.js';

const [AF_UNIX, SOCK_STREAM] = [1, 1];
export const O_CLOEXEC = 0o2000000;

const socketpair = systemCall<[number, number, number, Buffer]>('int socketpair(int, int, int, void *)');

export function openSocketPair(): [number, number] {
  const pair = Buffer.alloc(8);
  socketpair(AF_UNIX, SOCK_STREAM | O_CLOEXEC, 0, pair);
  return [pair.readInt32LE(0), pair.readInt32LE(4)];
}
