import { posix } from 'node:path';
import { badInput } from '../../core/index.js';

/** Every file of the context is tried against every rule. */
const MAX_IGNORE_RULES = 10_000;
const MAX_RULE_LENGTH = 4096;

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

function globTokens(pattern: string): Array<Token<string>> {
  return [...pattern.matchAll(/\[([^\]]{1,256})\]|\\(.)|\*+|./gsu)].map(([whole, body, escaped]): Token<string> => {
    if (body !== undefined) return characterClass(body);
    if (whole.startsWith('*')) return 'any';
    return (character) => whole === '?' || character === (escaped ?? whole);
  });
}

/** Matches whole texts against `*`, `?` and `[a-z]`. */
export function compileGlob(pattern: string): (text: string) => boolean {
  const tokens = globTokens(pattern);
  return (text) => matchesAll(tokens, [...text]);
}

/** Gives the length of each start of a text that the pattern matches, or of each end, in ascending order and in one pass. */
export function compileAffixGlob(pattern: string, side: 'start' | 'end'): (text: string) => number[] {
  const tokens = side === 'start' ? globTokens(pattern) : globTokens(pattern).reverse();
  return (text) => {
    const lengths: number[] = [];
    let [reached, length] = [new Set([0]), 0];
    for (const character of side === 'start' ? [...text, ''] : [...[...text].reverse(), '']) {
      const next = new Set<number>();
      for (const at of reached) {
        const token = tokens[at];
        if (token === undefined) lengths.push(length);
        else if (token === 'any') {
          reached.add(at + 1);
          next.add(at);
        } else if (token(character)) next.add(at + 1);
      }
      if (next.size === 0) break;
      [reached, length] = [next, length + character.length];
    }
    return lengths;
  };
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
      if (line.length > MAX_RULE_LENGTH || this.#rules.length > MAX_IGNORE_RULES) {
        const message = `The .dockerignore is over the limit of ${MAX_IGNORE_RULES} rules, of ${MAX_RULE_LENGTH} characters each.`;
        throw badInput('over-limit', message, 'Use patterns in place of single names.');
      }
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
