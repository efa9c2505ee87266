import type { ByteString } from '../tar/entry.js';

/** Fixed, so that one tree always gives the same bytes. */
export const HASH_SEED = [0x70616e73, 0x64726179, 0x34747865, 0x68736168] as const;

// Half MD4: three rounds of eight steps. Each has its function, constant, order of words and rotations.
const ROUNDS = [
  {
    mix: (x: number, y: number, z: number) => z ^ (x & (y ^ z)),
    constant: 0,
    order: [0, 1, 2, 3, 4, 5, 6, 7],
    shifts: [3, 7, 11, 19],
  },
  {
    mix: (x: number, y: number, z: number) => (x & y) + ((x ^ y) & z),
    constant: 0x5a827999,
    order: [1, 3, 5, 7, 0, 2, 4, 6],
    shifts: [3, 5, 9, 13],
  },
  {
    mix: (x: number, y: number, z: number) => x ^ y ^ z,
    constant: 0x6ed9eba1,
    order: [3, 7, 2, 6, 1, 5, 0, 4],
    shifts: [3, 9, 11, 15],
  },
];

/** Four bytes of the name as a word, padded with the count of bytes left in this 32-byte piece and after it. */
function wordAt(name: ByteString, pieceStart: number, index: number): number {
  let word = Math.imul(name.length - pieceStart, 0x01010101);
  const start = pieceStart + 4 * index;
  for (let at = start; at < Math.min(name.length, start + 4); at++) word = (word << 8) + name.charCodeAt(at);
  return word;
}

/** The hash by which an indexed directory orders its names: ext4's unsigned half MD4. */
export function nameHash(name: ByteString): number {
  let [stateA, stateB, stateC, stateD]: [number, number, number, number] = [...HASH_SEED];
  for (let pieceStart = 0; pieceStart < name.length; pieceStart += 32) {
    let [a, b, c, d] = [stateA, stateB, stateC, stateD];
    for (const { mix, constant, order, shifts } of ROUNDS) {
      for (let step = 0; step < 8; step++) {
        const sum = (a + mix(b, c, d) + wordAt(name, pieceStart, order[step] ?? 0) + constant) | 0;
        const shift = shifts[step % 4] ?? 0;
        a = d;
        d = c;
        c = b;
        b = (sum << shift) | (sum >>> (32 - shift));
      }
    }
    [stateA, stateB, stateC, stateD] = [(stateA + a) | 0, (stateB + b) | 0, (stateC + c) | 0, (stateD + d) | 0];
  }
  const hash = (stateB & ~1) >>> 0;
  // The highest value marks the end of a directory.
  return hash === 0xfffffffe ? 0xfffffffc : hash;
}
