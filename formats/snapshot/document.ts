import { Packr } from 'msgpackr/pack';
import type * as z from 'zod/mini';
import { blake3, DIGEST_BYTES } from '../../core/index.js';
import { checkHeader, encodeHeader, HEADER_BYTES, malformed, type ObjectFormat } from './header.js';

/** A small object: a header, plain MessagePack, and the BLAKE3 hash of both. */
export interface DocumentFormat<T> extends ObjectFormat {
  schema: z.ZodMiniType<T>;
}

let packr: Packr | undefined;

function messagePack(): Packr {
  // No extension types, so that any MessagePack library can read it.
  const options = { useRecords: false, variableMapSize: true, skipValues: [undefined] };
  // With references, a small document could name one long list any number of times.
  packr ??= new Packr({ ...options, int64AsType: 'number', structuredClone: false });
  return packr;
}

export function encodeDocument<T>(format: DocumentFormat<T>, value: T): Buffer {
  // Parsing first means that nothing is stored which could not be read back.
  const content = Buffer.concat([encodeHeader(format), messagePack().pack(format.schema.parse(value))]);
  return Buffer.concat([content, blake3(content)]);
}

export function decodeDocument<T>(format: DocumentFormat<T>, bytes: Buffer): T {
  const content = bytes.subarray(0, -DIGEST_BYTES);
  if (!blake3(content).equals(bytes.subarray(content.length))) throw malformed(format.noun, 'fails its checksum');
  checkHeader(format, content);
  try {
    return format.schema.parse(messagePack().unpack(content.subarray(HEADER_BYTES)));
  } catch {
    throw malformed(format.noun, 'does not have the expected fields');
  }
}
