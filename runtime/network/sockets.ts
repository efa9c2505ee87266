import { once } from 'node:events';
import { closeSync } from 'node:fs';
import { Socket } from 'node:net';
import { systemCall } from '../../core/index.js';
import { addressBytes } from './addresses.js';
import type { Namespace } from './namespace.js';

export const AF_INET = 2;
const SOCK_CLOEXEC = 0o2000000;
const SOCKET_TYPES = { tcp: 1, udp: 2, raw: 3 };

const socket = systemCall<[family: number, type: number, protocol: number]>('int socket(int, int, int)');
const bind = systemCall<[fd: number, address: Buffer, length: number]>('int bind(int, const void *, uint32_t)');

export function openSocket(family: number, type: keyof typeof SOCKET_TYPES): number {
  return socket(family, SOCKET_TYPES[type] | SOCK_CLOEXEC, 0);
}

/** Node opens its own sockets a tick later than asked, when the thread has left the namespace again. */
export function boundSocket(namespace: Namespace, type: 'tcp' | 'udp', address: string, port: number): number {
  const fd = namespace.inside(() => openSocket(AF_INET, type));
  const name = Buffer.alloc(16);
  name.writeUInt16LE(AF_INET);
  name.writeUInt16BE(port, 2);
  addressBytes(address).copy(name, 4);
  try {
    bind(fd, name, name.length);
    return fd;
  } catch (error) {
    closeSync(fd);
    throw error;
  }
}

/** A TCP socket in a namespace, not yet connected. */
export function socketInside(namespace: Namespace): Socket {
  const fd = namespace.inside(() => openSocket(AF_INET, 'tcp'));
  // Without manualStart, Node would read from the socket before it is connected.
  const options = { fd, manualStart: true };
  return new Socket(options);
}

/** `signal` covers only the connecting. */
export async function dial(socket: Socket, host: string, port: number, signal?: AbortSignal): Promise<Socket> {
  try {
    await once(socket.connect({ host, port }), 'connect', { signal });
    return socket.setNoDelay(true);
  } catch (error) {
    socket.destroy();
    throw error;
  }
}
