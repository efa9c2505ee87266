import { StringDecoder } from 'node:string_decoder';
import { stripVTControlCharacters } from 'node:util';
import { KiB } from '../../core/index.js';
import type { Output } from '../../runtime/index.js';

const MAX_LINE_LENGTH = 8 * KiB;

/** Cuts a guest's output into lines of bounded length, without colours, and with no line of a secret. */
export class OutputLines implements Disposable {
  /** The last line that was not blank. */
  last = '';
  readonly #streams = new Map<string, { decoder: StringDecoder; rest: string }>();
  /** The longest first, since one may hold another. */
  readonly #hidden: string[];

  constructor(
    private readonly onLine: (line: string) => void,
    secrets: readonly Buffer[] = [],
  ) {
    const lines = secrets.flatMap((secret) =>
      String(secret)
        .split(/[\r\n]/)
        .map((line) => line.trim()),
    );
    this.#hidden = lines.filter((line) => line !== '').sort((a, b) => b.length - a.length);
  }

  write({ stream, data }: Output): void {
    const state = this.#streams.get(stream) ?? { decoder: new StringDecoder(), rest: '' };
    this.#streams.set(stream, state);
    const lines = (state.rest + state.decoder.write(data)).split('\n');
    state.rest = lines.pop() ?? '';
    // The end may be the start of a secret, and waits for the rest.
    const heldLength = Math.max(0, (this.#hidden[0]?.length ?? 0) - 1);
    if (state.rest.length > MAX_LINE_LENGTH + heldLength) {
      const shown = this.#hide(state.rest);
      const cut = Math.max(0, shown.length - heldLength);
      lines.push(shown.slice(0, cut));
      state.rest = shown.slice(cut);
    }
    for (const line of lines) this.#emit(line);
  }

  [Symbol.dispose](): void {
    for (const { rest } of this.#streams.values()) if (rest !== '') this.#emit(rest);
    this.#streams.clear();
  }

  #hide(text: string): string {
    return this.#hidden.reduce((shown, secret) => shown.replaceAll(secret, '***'), text);
  }

  /** Of a line that redraws itself, as progress bars do, only the last state is kept. */
  #emit(written: string): void {
    const line = this.#hide(stripVTControlCharacters(written.split('\r').findLast((state) => state !== '') ?? ''));
    if (line.trim() !== '') this.last = line;
    this.onLine(line);
  }
}
