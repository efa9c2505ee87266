import { collect, nameOfSource, type WorkOptions, writeHostTree } from '../../core/index.js';
import { encodeEnvelope, FLAGS, writeWithBackPressure } from '../wire/envelopes.js';
import { decodeTree, encodeTree } from '../wire/tree-stream.js';
import { type EnvdAddress, envelopesOf, openRequest } from './client.js';
import { readHostTree } from './host-tree.js';

const TREE_PATH = '/snapyard/tree';

/** A file, link or tree, placed by the rules of `docker cp`. Guest paths may start with `~`, or be relative to it. */
export interface CopyOptions extends WorkOptions {
  source: string;
  destination: string;
  /** Whose home relative paths start from, and who owns what is copied in. The default is the sandbox's user. */
  user?: string;
}

async function* counted<T>(
  pieces: AsyncIterable<T>,
  sizeOf: (piece: T) => number,
  work: WorkOptions,
): AsyncGenerator<T, void> {
  let done = 0;
  for await (const piece of pieces) {
    done += sizeOf(piece);
    work.onProgress?.({ phase: 'Copying', done });
    yield piece;
  }
}

export async function copyToSandbox(address: EnvdAddress, options: CopyOptions): Promise<void> {
  const { source, destination, user, signal } = options;
  const query = { path: destination, name: nameOfSource(source), username: user };
  const request = openRequest(address, { path: TREE_PATH, query, signal });
  const answered = new AbortController();
  const answer = collect(envelopesOf(request)).finally(() => answered.abort());
  const send = async (): Promise<void> => {
    for await (const bytes of counted(encodeTree(readHostTree(Buffer.from(source))), ({ length }) => length, options)) {
      await writeWithBackPressure(request, bytes, answered.signal);
    }
    request.end(encodeEnvelope(FLAGS.end, {}));
  };
  try {
    // Once the sandbox has answered, or the connection has broken, the answer holds the cause.
    await Promise.all([answer, send().catch((error) => (request.destroyed ? undefined : Promise.reject(error)))]);
  } finally {
    request.destroy();
    signal?.throwIfAborted();
  }
}

export async function copyFromSandbox(address: EnvdAddress, options: CopyOptions): Promise<void> {
  const { source, destination, user, signal } = options;
  const query = { path: source, username: user };
  const request = openRequest(address, { method: 'GET', path: TREE_PATH, query, signal });
  const envelopes = counted(envelopesOf(request.end()), ({ body }) => body.length, options);
  try {
    await writeHostTree(decodeTree(envelopes), nameOfSource(source), destination);
  } finally {
    signal?.throwIfAborted();
  }
}
