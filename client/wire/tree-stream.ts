// How `sandbox cp` carries a file or a tree. Entries nest and have no paths, so none can lead out of the copy.
import { z } from 'zod';
import { type Envelope, encodeEnvelope, FLAGS } from './envelopes.js';
import { badRequest, parseMessage } from './messages.js';

/** A path of 4096 bytes is no deeper. */
const MAX_DEPTH = 2048;

/** Names and targets are bytes, carried as one character each, since they need not be UTF-8. */
const Bytes = z.string().regex(/^[^\0\u0100-\uffff]*$/);
export const EntryName = Bytes.max(255).regex(/^(?!\.{1,2}$)[^/]+$/);

const Entry = z.object({
  /** `other` stands for a device, FIFO or socket, which is not copied. */
  type: z.enum(['file', 'directory', 'symlink', 'other']),
  /** The root's is not used: the receiver's destination decides. */
  name: EntryName,
  /** 0 for the root. An entry lies in the latest directory of one level less. */
  depth: z.int().min(0).max(MAX_DEPTH),
  /** Setuid and setgid bits do not cross the sandbox's wall. */
  mode: z.int().transform((mode) => mode & 0o1777),
  modifiedMs: z.int().min(0).max(8e15),
  target: Bytes.max(4095).optional(),
});

export type TreeEntry = z.output<typeof Entry>;

/** A file's `content` must be read to its end before the next item is asked for. */
export interface TreeItem extends TreeEntry {
  content?: AsyncIterable<Buffer> | Iterable<Buffer>;
}

/** A message for each entry; after a file's, its bytes and then an empty envelope of bytes. The caller adds the end. */
export async function* encodeTree(items: AsyncIterable<TreeItem>): AsyncGenerator<Buffer> {
  for await (const { content = [], ...entry } of items) {
    yield encodeEnvelope(FLAGS.message, entry);
    for await (const chunk of content) if (chunk.length > 0) yield encodeEnvelope(FLAGS.bytes, chunk);
    if (entry.type === 'file') yield encodeEnvelope(FLAGS.bytes, Buffer.alloc(0));
  }
}

/** Checks that the entries form one tree. `envelopes` must throw unless it came to a good end. */
export async function* decodeTree(envelopes: AsyncGenerator<Envelope, void>): AsyncGenerator<TreeItem> {
  async function* readContent(): AsyncGenerator<Buffer> {
    for (;;) {
      const { value } = await envelopes.next();
      if (value?.flag !== FLAGS.bytes) throw badRequest('A file in the copy is cut off.');
      if (value.body.length === 0) return;
      yield value.body;
    }
  }
  let allowed = { least: 0, most: 0 };
  for await (const { flag, body } of envelopes) {
    if (flag !== FLAGS.message) throw badRequest('The copy holds bytes that belong to no file.');
    const entry = parseMessage(Entry, body);
    if (entry.depth < allowed.least || entry.depth > allowed.most) throw badRequest('The copy is not one tree.');
    allowed = { least: 1, most: entry.type === 'directory' ? entry.depth + 1 : entry.depth };
    yield entry.type === 'file' ? { ...entry, content: readContent() } : entry;
  }
  if (allowed.least === 0) throw badRequest('The copy is empty.');
}
