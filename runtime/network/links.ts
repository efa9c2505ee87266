import { closeSync, openSync, readSync, writeSync } from 'node:fs';
import { getSystemErrorName } from 'node:util';
import { systemCall } from '../../core/index.js';
import { addressBytes } from './addresses.js';
import { AF_INET, openSocket } from './sockets.js';

// Devices are set up over rtnetlink(7), since spawning `ip` would cost more than all the rest of a restore.
const AF_NETLINK = 16;
const [RTM_NEWLINK, RTM_NEWADDR, RTM_NEWROUTE, RTM_NEWNEIGH] = [16, 20, 24, 28];
const REQUEST_WITH_ACK = 0x5;
const CREATE_EXCLUSIVE = 0x600;
const IFLA = { address: 1, name: 3, linkInfo: 18, namespaceFd: 28, kind: 1, kindData: 2, vethPeer: 1 };
const [IFA_LOCAL, RTA_GATEWAY, NDA_DST, NDA_LLADDR] = [2, 5, 1, 2];
const [RT_TABLE_MAIN, RTPROT_STATIC, RTN_UNICAST, NUD_PERMANENT, IFF_UP] = [254, 4, 1, 0x80, 1];
const [TUNSETIFF, TUNSETPERSIST, TUNSETOWNER] = [0x400454ca, 0x400454cb, 0x400454cc];
const [IFF_TAP, IFF_NO_PI] = [0x0002, 0x1000];

const ioctl = systemCall<[fd: number, request: number, value: Buffer]>('int ioctl(int, unsigned long, void *)');
const ioctlNumber = systemCall<[fd: number, request: number, value: number]>('int ioctl(int, unsigned long, long)');
const indexOf = systemCall<[name: string]>('int if_nametoindex(const char *)');

function words(...values: number[]): Buffer {
  return Buffer.from(Uint32Array.from(values).buffer);
}

function attribute(type: number, ...content: Buffer[]): Buffer {
  const length = content.reduce((sum, part) => sum + part.length, 4);
  return Buffer.concat([words(length | (type << 16)), ...content, Buffer.alloc(-length & 3)]);
}

function linkHeader(name: string, flags = 0): Buffer {
  return Buffer.concat([words(0, 0, flags, flags), attribute(IFLA.name, Buffer.from(`${name}\0`))]);
}

function macBytes(mac: string): Buffer {
  return Buffer.from(mac.replaceAll(':', ''), 'hex');
}

/** Like all in this file, it acts on the namespace that the thread is in. The kernel answers within the write. */
function request(what: string, type: number, flags: number, ...content: Buffer[]): void {
  const body = Buffer.concat(content);
  const reply = Buffer.alloc(1024);
  const fd = openSocket(AF_NETLINK, 'raw');
  try {
    writeSync(fd, Buffer.concat([words(16 + body.length, type | ((flags | REQUEST_WITH_ACK) << 16), 1, 0), body]));
    readSync(fd, reply);
  } finally {
    closeSync(fd);
  }
  const status = reply.readInt32LE(16);
  if (status === 0) return;
  const code = getSystemErrorName(status);
  throw Object.assign(new Error(`${code}: ${what}`), { code });
}

/** Fails with EEXIST when `name` is taken. */
export function addVethPair(name: string, peerName: string, peerNamespaceFd: number): void {
  const peer = attribute(IFLA.vethPeer, linkHeader(peerName), attribute(IFLA.namespaceFd, words(peerNamespaceFd)));
  const kind = attribute(IFLA.linkInfo, attribute(IFLA.kind, Buffer.from('veth')), attribute(IFLA.kindData, peer));
  // udev replaces an address that the kernel chose, at some moment when the peer may already know it.
  const address = attribute(IFLA.address, macBytes('06:00:00:00:00:01'));
  request(`adding ${name}`, RTM_NEWLINK, CREATE_EXCLUSIVE, linkHeader(name), address, kind);
}

export function bringUp(name: string, mac?: string): void {
  const address = mac === undefined ? [] : [attribute(IFLA.address, macBytes(mac))];
  request(`bringing up ${name}`, RTM_NEWLINK, 0, linkHeader(name, IFF_UP), ...address);
}

export function addAddress(name: string, address: string, prefixBits: number): void {
  const header = words(AF_INET | (prefixBits << 8), indexOf(name));
  request(`adding ${address}`, RTM_NEWADDR, CREATE_EXCLUSIVE, header, attribute(IFA_LOCAL, addressBytes(address)));
}

export function addDefaultRoute(gateway: string): void {
  const header = Buffer.from([AF_INET, 0, 0, 0, RT_TABLE_MAIN, RTPROT_STATIC, 0, RTN_UNICAST, 0, 0, 0, 0]);
  request('adding a route', RTM_NEWROUTE, CREATE_EXCLUSIVE, header, attribute(RTA_GATEWAY, addressBytes(gateway)));
}

export function addNeighbour(name: string, address: string, mac: string): void {
  const entry = [attribute(NDA_DST, addressBytes(address)), attribute(NDA_LLADDR, macBytes(mac))];
  request('adding a neighbour', RTM_NEWNEIGH, CREATE_EXCLUSIVE, words(AF_INET, indexOf(name), NUD_PERMANENT), ...entry);
}

/** It is made if it does not exist. Whoever opens it says whether packets have virtio's header. */
export function openTap(name: string): number {
  const description = Buffer.alloc(40);
  description.write(name);
  description.writeUInt16LE(IFF_TAP | IFF_NO_PI, 16);
  const fd = openSync('/dev/net/tun', 'r+');
  try {
    ioctl(fd, TUNSETIFF, description);
    return fd;
  } catch (error) {
    closeSync(fd);
    throw error;
  }
}

/** Makes a tap that lasts as long as its namespace, or gives an existing one a new owner. */
export function setUpTap(name: string, uid: number): void {
  const fd = openTap(name);
  try {
    ioctlNumber(fd, TUNSETOWNER, uid);
    ioctlNumber(fd, TUNSETPERSIST, 1);
  } finally {
    closeSync(fd);
  }
}
