const HEADER_BYTES = 12;
const TYPE_A = 1;
export const [SERVER_FAILURE, REFUSED] = [2, 5];

export interface Question {
  /** Lower case, without a final dot. */
  name: string;
  /** The query cut down to its header and question, so that a guest can send nothing else along. */
  query: Buffer;
}

/** Reads a standard query with one question. Gives undefined for anything else. */
export function parseQuery(message: Buffer): Question | undefined {
  if (message.length < HEADER_BYTES || message.readUInt8(2) >> 3 !== 0 || message.readUInt16BE(4) !== 1)
    return undefined;
  const labels: string[] = [];
  let offset = HEADER_BYTES;
  for (let length = message[offset]; length !== 0; length = message[offset]) {
    if (length === undefined || length > 63 || offset > HEADER_BYTES + 255) return undefined;
    const label = message.toString('latin1', offset + 1, offset + 1 + length);
    // A dot inside a label would pass one name off as another.
    if (!/^[\w*/+=-]+$/.test(label)) return undefined;
    labels.push(label.toLowerCase());
    offset += 1 + length;
  }
  if (offset + 5 > message.length) return undefined;
  return { name: labels.join('.'), query: Buffer.from(message.subarray(0, offset + 5)).fill(0, 6, HEADER_BYTES) };
}

export function failureReply({ query }: Question, code: number): Buffer {
  const reply = Buffer.from(query);
  reply.writeUInt16BE(0x8080 | (query.readUInt16BE(2) & 0x0100) | code, 2);
  return reply;
}

export function isReplyTo({ query }: Question, reply: Buffer): boolean {
  return reply.length >= HEADER_BYTES && reply.readUInt16BE(0) === query.readUInt16BE(0);
}

/** The IPv4 addresses among a reply's answers, as far as it can be read. */
export function answeredAddresses({ query }: Question, reply: Buffer): string[] {
  const addresses: string[] = [];
  let offset = query.length;
  for (let left = reply.readUInt16BE(6); left > 0; left--) {
    let length = reply[offset] ?? 0;
    for (; length > 0 && length < 64; length = reply[offset] ?? 0) offset += 1 + length;
    // A name ends in a zero byte or in a pointer of two.
    offset += length === 0 ? 1 : 2;
    if (offset + 10 > reply.length) break;
    const data = reply.subarray(offset + 10, offset + 10 + reply.readUInt16BE(offset + 8));
    if (reply.readUInt16BE(offset) === TYPE_A && data.length === 4) addresses.push(data.join('.'));
    offset += 10 + data.length;
  }
  return addresses;
}
