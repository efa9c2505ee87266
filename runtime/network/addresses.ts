import { isIPv4 } from 'node:net';

export function addressBytes(address: string): Buffer {
  return Buffer.from(address.split('.').map(Number));
}

export function formatAddress(value: number): string {
  return [24, 16, 8, 0].map((shift) => (value >>> shift) & 0xff).join('.');
}

export interface AddressRange {
  first: number;
  prefixBits: number;
}

/** Reads an IPv4 address or CIDR range, dropping the bits past its prefix. */
export function parseRange(text: string): AddressRange | undefined {
  const [, address = '', bits = '32'] = /^([\d.]+)(?:\/(\d\d?))?$/.exec(text) ?? [];
  const prefixBits = Number(bits);
  if (!isIPv4(address) || prefixBits > 32) return undefined;
  const value = addressBytes(address).readUInt32BE();
  return { first: value - (value % 2 ** (32 - prefixBits)), prefixBits };
}

export function formatRange({ first, prefixBits }: AddressRange): string {
  return `${formatAddress(first)}/${prefixBits}`;
}

export function rangeHolds(range: AddressRange, address: string): boolean {
  const offset = addressBytes(address).readUInt32BE() - range.first;
  return offset >= 0 && offset < 2 ** (32 - range.prefixBits);
}
