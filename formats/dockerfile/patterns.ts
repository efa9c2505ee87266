import { posix } from 'node:path';

/** A test of one item, or `any` for a stretch of any length. */
type Token<Item> = ((item: Item) => boolean) | 'any';

/** It backtracks only to the last `any`, so no pattern takes more than quadratic time. */
function matchesAll<Item>(tokens: ReadonlyArray<Token<Item>>, items: readonly Item[]): boolean {
  let [tokenAt, itemAt] = [0, 0];
  let retry: { tokenAt: number; itemAt: number } | undefined;
  for (let item = items[0]; item !== undefined; item = items[itemAt]) {
    const token = tokens[tokenAt];
    if (token === 'any') retry = { tokenAt: ++tokenAt, itemAt };
    else if (token?.(item)) [tokenAt, itemAt] = [tokenAt + 1, itemAt + 1];
    else if (retry) [tokenAt, itemAt] = [retry.tokenAt, ++retry.itemAt];
    else return false;
  }
  return tokens.slice(tokenAt).every((token) => token === 'any');
}

function characterClass(body: string): Token<string> {
  const isNegated = /^[!^]/.test(body);
  const ranges = [...body.slice(isNegated ? 1 : 0).matchAll(/\\?(.)(?:-\\?(.))?/gsu)];
  return (character) => ranges.some(([, low = '', high = low]) => character >= low && character <= high) !== isNegated;
}

export function hasWildcard(pattern: string): boolean {
  return /[*?[]/.test(pattern);
}

/** Matches whole texts against `*`, `?` and `[a-z]`. */
export function compileGlob(pattern: string): (text: string) => boolean {
  const tokens = [...pattern.matchAll(/\[([^\]]{1,256})\]|\\(.)|./gsu)].map(([whole, body, escaped]): Token<string> => {
    if (body !== undefined) return characterClass(body);
    if (whole === '*') return 'any';
    return (character) => whole === '?' || character === (escaped ?? whole);
  });
  return (text) => matchesAll(tokens, [...text]);
}

function pathTokens(pattern: string): Array<Token<string>> {
  const segments = pattern.split('/').filter(Boolean);
  return segments.flatMap((segment, index): Array<Token<string>> => {
    if (segment === '**' && index < segments.length - 1) return ['any'];
    return segment.startsWith('**') ? ['any', compileGlob(segment)] : [compileGlob(segment)];
  });
}

/** The rules of a `.dockerignore`. The last one that matches a path, or a directory above it, decides. */
export class IgnoreRules {
  readonly #rules: Array<{ isException: boolean; tokens: Array<Token<string>> }> = [];

  constructor(lines: readonly string[]) {
    for (const line of lines.filter((written) => !written.startsWith('#'))) {
      const isException = line.trim().startsWith('!');
      const pattern = posix.normalize(
        line
          .trim()
          .slice(isException ? 1 : 0)
          .trim(),
      );
      const tokens = pattern === '.' || pattern === './' ? [] : pathTokens(pattern);
      if (tokens.length > 0) this.#rules.push({ isException, tokens: [...tokens, 'any'] });
    }
  }

  excludes(names: readonly string[]): boolean {
    return this.#rules.findLast(({ tokens }) => matchesAll(tokens, names))?.isException === false;
  }

  /** Whether an exception could bring back something under an excluded directory. */
  mayKeepUnder(names: readonly string[]): boolean {
    return this.#rules.some(
      ({ isException, tokens }) =>
        isException && tokens.some((_token, index) => matchesAll(tokens.slice(0, index + 1), names)),
    );
  }
}
