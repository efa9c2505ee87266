import { closeSync } from 'node:fs';
import { type OnReadOpts, Socket, type SocketConstructorOpts } from 'node:net';
import { systemCall } from '../../core/index.js';
import { O_CLOEXEC, openSocketPair } from './socket-pair.js';

const dup3 = systemCall<[from: number, to: number, flags: number]>('int dup3(int, int, int)');

/**
 * Reads a non-blocking device, each time into the buffer that `nextBuffer` gives. Node polls only sockets and pipes,
 * and a read in its thread pool would double the cost of a request. So a socket is made, and the device is put
 * in its place before the event loop first looks at it.
 */
export function readMessages(fd: number, nextBuffer: () => Buffer, onMessage: (buffer: Buffer) => void): Socket {
  const [placeholder, unused] = openSocketPair();
  closeSync(unused);
  const callback = (_length: number, buffer: Buffer): boolean => {
    onMessage(buffer);
    return true;
  };
  const options: SocketConstructorOpts & { onread: OnReadOpts } = {
    fd: placeholder,
    writable: false,
    onread: { buffer: nextBuffer, callback },
  };
  const socket = new Socket(options);
  dup3(fd, placeholder, O_CLOEXEC);
  return socket;
}
