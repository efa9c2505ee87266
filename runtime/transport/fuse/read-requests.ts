import { closeSync } from 'node:fs';
import { type OnReadOpts, Socket, type SocketConstructorOpts } from 'node:net';
import { systemCall } from '../../../core/index.js';
import { MAX_REQUEST_BYTES } from './protocol.js';
import { O_CLOEXEC, openSocketPair } from './socket-pair.js';

const dup3 = systemCall<[from: number, to: number, flags: number]>('int dup3(int, int, int)');

/**
 * Calls `onRequest` with each message, until the mount is gone. Node polls only sockets and pipes, and a
 * read in its thread pool would double the cost of a request. So a socket is made, and the device is put
 * in its place before the event loop first looks at it.
 */
export function readRequests(fd: number, onRequest: (message: Buffer) => void, onUnmounted: () => void): Socket {
  const [placeholder, unused] = openSocketPair();
  closeSync(unused);
  const buffer = Buffer.allocUnsafeSlow(MAX_REQUEST_BYTES);
  const callback = (length: number): boolean => {
    onRequest(buffer.subarray(0, length));
    return true;
  };
  const options: SocketConstructorOpts & { onread: OnReadOpts } = {
    fd: placeholder,
    writable: false,
    onread: { buffer, callback },
  };
  // The error is ENODEV, which is how the kernel reports an unmount.
  const socket = new Socket(options).on('error', onUnmounted);
  dup3(fd, placeholder, O_CLOEXEC);
  return socket;
}
