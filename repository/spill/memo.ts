import { errorMessage, inBatchesOf, log, mapConcurrent } from '../../core/index.js';
import { Cursor } from './cursor.js';
import type { LocalFiles } from './local-files.js';
import { encodeBlocks, type Row, rowsOf, soundLinesOf } from './row-blocks.js';
import { SortedRows } from './sorted-rows.js';

const BATCH_QUESTIONS = 256;
export const CONCURRENT_READS = 32;

export interface Question {
  key: string;
  /** Changes whenever the object does. Without one, the object is read. */
  stamp: string | undefined;
}

export interface Lookup<Asked extends Question, Value> {
  /** Each kind is remembered apart. */
  kind: 'refs' | 'sandboxes' | 'records' | 'maps' | 'tables' | 'hot-sets';
  /** In ascending order of their keys. */
  questions: Iterable<Asked> | AsyncIterable<Asked>;
  /** Gives the stamp of what it read, if that is to be remembered. */
  read(question: Asked): Promise<{ value: Value; stamp: string | undefined } | undefined>;
  /** What is not asked about is still worth remembering. */
  isPartial?: boolean;
}

type Entry = [stamp: string, value: unknown];

/**
 * Remembers what stored objects said. An entry states only that the object with this key and this stamp had this content,
 * which stays true for ever. So one that is lost or out of date costs a request, and nothing else.
 */
export class Memo implements Disposable {
  readonly #learnt = new Map<string, SortedRows<Entry>>();

  /** With a name, it starts from what was last kept under that, and keeps what it learns. */
  constructor(
    private readonly files: LocalFiles,
    private readonly name?: string,
  ) {}

  /** Answers in the order of the questions. `afterBatch` may throw to stop it, and what was read is kept all the same. */
  async *recall<Asked extends Question, Value>(
    { kind, questions, read, isPartial }: Lookup<Asked, Value>,
    afterBatch?: (readCount: number) => void,
  ): AsyncGenerator<[Asked, Value | undefined]> {
    const before = new Cursor(this.#entriesOf(kind));
    const after = new SortedRows<Entry>(this.files);
    let [hasChanged, isComplete] = [false, false];
    const passOver = (end: string | undefined, isWanted = false): void => {
      for (const [key, entry] of before.takeBefore(end)) {
        if (isWanted) after.add(key, entry);
        else hasChanged = true;
      }
    };
    try {
      for await (const batch of inBatchesOf(BATCH_QUESTIONS, questions)) {
        let readCount = 0;
        const known = batch.map(({ key, stamp }) => {
          passOver(key, isPartial);
          const entry = [...before.take(key)].find((each) => stamp !== undefined && each[0] === stamp);
          if (entry) after.add(key, entry);
          return entry;
        });
        const unknown = batch.filter((_, at) => !known[at]);
        const values = await mapConcurrent(unknown, CONCURRENT_READS, async (question) => {
          const answer = await read(question);
          if (answer?.stamp === undefined) return answer?.value;
          after.add(question.key, [answer.stamp, answer.value]);
          hasChanged = true;
          readCount++;
          return answer.value;
        });
        afterBatch?.(readCount);
        // The entries of one kind were all written here, from values of one type.
        for (const [at, question] of batch.entries())
          yield [question, known[at] ? (known[at][1] as Value) : values.shift()];
      }
      isComplete = true;
    } finally {
      passOver(undefined, isPartial || !isComplete);
      if (hasChanged) this.#replace(kind, after);
      else after[Symbol.dispose]();
    }
  }

  [Symbol.dispose](): void {
    for (const entries of this.#learnt.values()) entries[Symbol.dispose]();
  }

  *#entriesOf(kind: string): Generator<Row<Entry>> {
    const learnt = this.#learnt.get(kind);
    if (learnt || this.name === undefined) return yield* learnt ?? [];
    try {
      using file = this.files.openKept(`${this.name}.${kind}`);
      if (file) yield* rowsOf<Entry>(soundLinesOf(file));
    } catch (error) {
      log.warn(`What the last run learnt cannot be read, so this one takes longer: ${errorMessage(error)}`);
    }
  }

  #replace(kind: string, entries: SortedRows<Entry>): void {
    this.#learnt.get(kind)?.[Symbol.dispose]();
    this.#learnt.set(kind, entries);
    try {
      if (this.name !== undefined) this.files.keep(`${this.name}.${kind}`, encodeBlocks(entries.lines()));
    } catch (error) {
      const effect = 'so the next one reads it again, and may get no further in the same time';
      log.warn(`What this run learnt cannot be kept, ${effect}: ${errorMessage(error)}`);
    }
  }
}
