import { damaged, ignoreKinds, type SnapyardError, unavailable } from '../../core/index.js';

/** Every stored object starts with four letters that name its kind, then a 16-bit version and two zero bytes. */
export const HEADER_BYTES = 8;

export interface ObjectFormat {
  /** What users call it, for messages. */
  noun: string;
  magic: string;
  version: number;
  /** A higher version that is read too, and written only where its additions are used. */
  newestVersion?: number;
}

export function encodeHeader({ magic, version }: ObjectFormat): Buffer {
  const header = Buffer.alloc(HEADER_BYTES);
  header.write(magic, 'latin1');
  header.writeUInt16LE(version, 4);
  return header;
}

export function malformed(noun: string, fault: string): SnapyardError {
  return damaged('damaged-object', `the ${noun} ${fault}`, 'Run snapyard check to see what is affected.');
}

/** For a copy that can be done without. Undefined when it is damaged, or of a newer format. */
export function ifReadable<T>(decode: () => T): T | undefined {
  try {
    return decode();
  } catch (error) {
    return ignoreKinds('damaged', 'unavailable')(error);
  }
}

/** Call it after the checksum has passed, so that a flipped bit is not taken for a newer format. */
export function checkHeader(format: ObjectFormat, bytes: Buffer): void {
  if (bytes.length < HEADER_BYTES || bytes.toString('latin1', 0, 4) !== format.magic) {
    throw malformed(format.noun, 'is another kind of object');
  }
  checkVersion(format, versionOf(bytes));
}

export function versionOf(object: Buffer): number {
  return object.readUInt16LE(4);
}

export function checkVersion(format: Omit<ObjectFormat, 'magic'>, version: number): void {
  const { newestVersion = format.version } = format;
  if (version > newestVersion) {
    throw unavailable(
      'newer-format',
      `The ${format.noun} has format version ${version}, and this release reads up to version ${newestVersion}.`,
      'Upgrade snapyard on this machine.',
    );
  }
}
