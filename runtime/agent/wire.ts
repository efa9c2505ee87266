// Frames and their fields, as pure functions over bytes.
import { badInput, formatSize } from '../../core/index.js';
import { brokenProtocol } from './errors.js';
import { MAX_FRAME_BYTES } from './protocol.js';

const LENGTH_BYTES = 4;
const HEADER_BYTES = LENGTH_BYTES + 1;
/** Twice the longest path of Linux, since a watched tree's can be longer. */
const MAX_TEXT_BYTES = 8192;
/** A file's attributes have 64 KiB for their names, and a directory is listed in smaller pieces. */
const MAX_LIST_ITEMS = 16_384;

/** A number or boolean is a u32, a bigint an i64, `{ bytes }` has a length, and anything else is text ending in NUL. */
export type Field = number | boolean | bigint | string | Buffer | { bytes: Buffer };

function sizeOf(field: Field): number {
  if (typeof field === 'number' || typeof field === 'boolean') return 4;
  if (typeof field === 'bigint') return 8;
  if (typeof field !== 'string' && 'bytes' in field) return 4 + field.bytes.length;
  if (field.includes('\0')) {
    throw badInput('nul-in-text', 'A path, argument or variable holds a NUL character.', 'Remove it.');
  }
  return Buffer.byteLength(field) + 1;
}

function writeField(frame: Buffer, at: number, field: Field): number {
  if (typeof field === 'number' || typeof field === 'boolean') return frame.writeUInt32LE(Number(field), at);
  if (typeof field === 'bigint') return frame.writeBigInt64LE(field, at);
  if (typeof field === 'string') return frame.writeUInt8(0, at + frame.write(field, at));
  if ('bytes' in field) return frame.writeUInt32LE(field.bytes.length, at) + field.bytes.copy(frame, at + 4);
  return frame.writeUInt8(0, at + field.copy(frame, at));
}

export function encodeFrame(type: number, fields: readonly Field[]): Buffer {
  const length = fields.reduce<number>((sum, field) => sum + sizeOf(field), 1);
  // Half a frame, because a listing sends a command back with more around it. Linux allows a command no more.
  if (length > MAX_FRAME_BYTES / 2) {
    const message = `A request to the guest is larger than ${formatSize(MAX_FRAME_BYTES / 2)}.`;
    throw badInput('request-too-large', message, 'Pass large data in a file or on standard input.');
  }
  const frame = Buffer.allocUnsafe(LENGTH_BYTES + length);
  frame.writeUInt8(type, frame.writeUInt32LE(length));
  fields.reduce<number>((at, field) => writeField(frame, at, field), HEADER_BYTES);
  return frame;
}

/** Reads a frame's fields in order. One that is missing is a broken protocol; extra ones are ignored. */
export class FieldReader {
  #at = 0;

  constructor(private readonly payload: Buffer) {}

  get isAtEnd(): boolean {
    return this.#at === this.payload.length;
  }

  #take(length: number): Buffer {
    if (length > this.payload.length - this.#at) throw brokenProtocol('a frame is cut off');
    this.#at += length;
    return this.payload.subarray(this.#at - length, this.#at);
  }

  u32(most = 0xffffffff): number {
    const value = this.#take(4).readUInt32LE();
    if (value > most) throw brokenProtocol(`the number ${value} is out of range`);
    return value;
  }

  i64(): bigint {
    return this.#take(8).readBigInt64LE();
  }

  /** A count of bytes. Beyond 8 PiB, which only files like /proc/kcore claim, it is rounded down. */
  size(): number {
    return Math.min(Number(this.#take(8).readBigUInt64LE()), Number.MAX_SAFE_INTEGER);
  }

  bytes(): Buffer {
    return this.#take(this.u32());
  }

  rawText(maxBytes = MAX_TEXT_BYTES): Buffer {
    const end = this.payload.indexOf(0, this.#at);
    if (end < 0) throw brokenProtocol('a text has no end');
    if (end - this.#at > maxBytes) throw brokenProtocol(`a text is over ${maxBytes} bytes`);
    return this.#take(end + 1 - this.#at).subarray(0, -1);
  }

  text(maxBytes?: number): string {
    return this.rawText(maxBytes).toString();
  }

  rest(): Buffer {
    return this.#take(this.payload.length - this.#at);
  }

  /** Reads items up to the end of the frame. */
  list<T>(readItem: (fields: FieldReader) => T): T[] {
    const items: T[] = [];
    while (!this.isAtEnd) {
      if (items.push(readItem(this)) > MAX_LIST_ITEMS) throw brokenProtocol(`a list has over ${MAX_LIST_ITEMS} items`);
    }
    return items;
  }
}

export interface Frame {
  type: number;
  payload: Buffer;
}

/** Cuts a stream into frames. It holds at most one unfinished frame, however the stream is split. */
export class FrameDecoder {
  #unread: Buffer = Buffer.alloc(0);
  #partial: { body: Buffer; filled: number } | undefined;

  push(chunk: Buffer): void {
    this.#unread = this.#unread.length === 0 ? chunk : Buffer.concat([this.#unread, chunk]);
  }

  #consume(most: number): Buffer {
    const consumed = this.#unread.subarray(0, most);
    this.#unread = this.#unread.subarray(consumed.length);
    return consumed;
  }

  /** The next whole frame. Call it until it gives undefined before pushing more. */
  next(): Frame | undefined {
    if (!this.#partial) {
      if (this.#unread.length < LENGTH_BYTES) return undefined;
      const length = this.#consume(LENGTH_BYTES).readUInt32LE();
      if (length === 0 || length > MAX_FRAME_BYTES) throw brokenProtocol(`a frame claims ${length} bytes`);
      if (this.#unread.length >= length) return toFrame(this.#consume(length));
      this.#partial = { body: Buffer.allocUnsafe(length), filled: 0 };
    }
    const { body, filled } = this.#partial;
    this.#partial.filled += this.#consume(body.length - filled).copy(body, filled);
    if (this.#partial.filled < body.length) return undefined;
    this.#partial = undefined;
    return toFrame(body);
  }

  /** What came after the last whole frame, for a connection that stops carrying frames. */
  takeRest(): Buffer {
    return this.#consume(this.#unread.length);
  }
}

function toFrame(body: Buffer): Frame {
  return { type: body.readUInt8(), payload: body.subarray(1) };
}
