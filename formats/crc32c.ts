const POLYNOMIAL = 0x82f63b78;
const SLICES = 8;

let tables: Int32Array | undefined;

/** Table `n` holds each byte's effect on the register `n` bytes later. */
function makeTables(): Int32Array {
  const made = new Int32Array(SLICES * 256);
  for (let byte = 0; byte < 256; byte++) {
    let register = byte;
    for (let slice = 0; slice < SLICES; slice++) {
      for (let bit = 0; bit < 8; bit++) register = (register >>> 1) ^ (register & 1 ? POLYNOMIAL : 0);
      made[slice * 256 + byte] = register;
    }
  }
  return made;
}

/** CRC-32C as overlaybd and ext4 use it: the register starts at `seed`, and is inverted at neither end. */
export function rawCrc32c(seed: number, bytes: Uint8Array): number {
  tables ??= makeTables();
  const table = tables;
  const view = new DataView(bytes.buffer, bytes.byteOffset, bytes.length);
  let register = seed | 0;
  let at = 0;
  for (; at + SLICES <= bytes.length; at += SLICES) {
    const low = register ^ view.getInt32(at, true);
    const high = view.getInt32(at + 4, true);
    register =
      (table[0x700 + (low & 0xff)] ?? 0) ^
      (table[0x600 + ((low >>> 8) & 0xff)] ?? 0) ^
      (table[0x500 + ((low >>> 16) & 0xff)] ?? 0) ^
      (table[0x400 + (low >>> 24)] ?? 0) ^
      (table[0x300 + (high & 0xff)] ?? 0) ^
      (table[0x200 + ((high >>> 8) & 0xff)] ?? 0) ^
      (table[0x100 + ((high >>> 16) & 0xff)] ?? 0) ^
      (table[high >>> 24] ?? 0);
  }
  for (; at < bytes.length; at++) register = (register >>> 8) ^ (table[(register ^ view.getUint8(at)) & 0xff] ?? 0);
  return register >>> 0;
}
