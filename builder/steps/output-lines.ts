import { StringDecoder } from 'node:string_decoder';
import { stripVTControlCharacters } from 'node:util';
import { KiB } from '../../core/index.js';
import type { Output } from '../../runtime/index.js';

const MAX_LINE_LENGTH = 8 * KiB;

/** Cuts a guest's output into lines of bounded length, without colours. */
export class OutputLines implements Disposable {
  /** The last line that was not blank. */
  last = '';
  readonly #streams = new Map<string, { decoder: StringDecoder; rest: string }>();

  constructor(private readonly onLine: (line: string) => void) {}

  write({ stream, data }: Output): void {
    const state = this.#streams.get(stream) ?? { decoder: new StringDecoder(), rest: '' };
    this.#streams.set(stream, state);
    const lines = (state.rest + state.decoder.write(data)).split('\n');
    state.rest = lines.pop() ?? '';
    if (state.rest.length > MAX_LINE_LENGTH) {
      lines.push(state.rest);
      state.rest = '';
    }
    for (const line of lines) this.#emit(line);
  }

  [Symbol.dispose](): void {
    for (const { rest } of this.#streams.values()) if (rest !== '') this.#emit(rest);
    this.#streams.clear();
  }

  /** Of a line that redraws itself, as progress bars do, only the last state is kept. */
  #emit(written: string): void {
    const line = stripVTControlCharacters(written.split('\r').findLast((state) => state !== '') ?? '');
    if (line.trim() !== '') this.last = line;
    this.onLine(line);
  }
}
