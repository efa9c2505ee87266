import { formatSize, KiB } from '../../core/index.js';
import { badDockerfile } from './arguments.js';
import { compileAffixGlob } from './patterns.js';

/** Linux takes no longer variable. The bound also stops values that double on every line. */
const MAX_VALUE_LENGTH = 128 * KiB;
const MAX_NESTING = 32;
/** Matching can take more than linear time, and is meant for versions and file names. */
const MAX_MATCHED_LENGTH = KiB / 2;

export type Variables = ReadonlyMap<string, string>;

/** Replaces variables, and removes quotes and escapes, as Docker does in every instruction but RUN. */
export function expandWord(word: string, variables: Variables, escapeCharacter = '\\'): string {
  return new Expansion(word, variables, escapeCharacter).unquoted('');
}

/** Replaces variables in text where quotes mean nothing, such as a here-document. */
export function expandText(text: string, variables: Variables): string {
  return new Expansion(text, variables, '\\').quoted('');
}

class Expansion {
  #at = 0;
  #nesting = 0;
  #addedLength = 0;

  constructor(
    private readonly text: string,
    private readonly variables: Variables,
    private readonly escapeCharacter: string,
  ) {}

  /** Reads up to one of `closers`, or to the end when there are none. */
  unquoted(closers: string): string {
    let result = '';
    for (let character = this.#next(closers); character !== undefined; character = this.#next(closers)) {
      if (character === '$') result += this.#variable();
      else if (character === '"') result += this.quoted('"');
      else if (character === this.escapeCharacter) result += this.text.charAt(this.#at++);
      else if (character !== "'") result += character;
      else for (let inner = this.#next("'"); inner !== undefined; inner = this.#next("'")) result += inner;
    }
    return result;
  }

  quoted(closer: string): string {
    const escapable = ['$', this.escapeCharacter, ...closer];
    let result = '';
    for (let character = this.#next(closer); character !== undefined; character = this.#next(closer)) {
      const isEscape = character === this.escapeCharacter && escapable.includes(this.text.charAt(this.#at));
      result += isEscape ? this.text.charAt(this.#at++) : character === '$' ? this.#variable() : character;
    }
    return result;
  }

  #next(closers: string): string | undefined {
    const character = this.text[this.#at++];
    if (character === undefined && closers !== '') throw badDockerfile(`A closing ${closers.at(-1)} is missing.`);
    return character === undefined || closers.includes(character) ? undefined : character;
  }

  #take(pattern: RegExp): string {
    pattern.lastIndex = this.#at;
    const [found = ''] = pattern.exec(this.text) ?? [];
    this.#at += found.length;
    return found;
  }

  #variable(): string {
    const isBraced = this.#take(/\{/y) !== '';
    const name = this.#take(/\d+|\w+/y);
    if (!isBraced && name === '') return '$';
    if (++this.#nesting > MAX_NESTING) throw badDockerfile(`Variables nest over ${MAX_NESTING} deep.`);
    const value = isBraced ? this.#modified(name) : (this.variables.get(name) ?? '');
    this.#nesting--;
    this.#addedLength += value.length;
    if (this.#addedLength > MAX_VALUE_LENGTH) {
      throw badDockerfile(`Variables expand to over ${formatSize(MAX_VALUE_LENGTH)}.`);
    }
    return value;
  }

  #modified(name: string): string {
    const value = this.variables.get(name);
    const operator = this.#take(/\}|:?[-+?]|##?|%%?|\/\/?/y);
    if (name === '' || operator === '') throw badDockerfile(`The substitution \${${name}...} is not supported.`);
    if (operator === '}') return value ?? '';
    const word = this.unquoted(operator.startsWith('/') ? '/}' : '}');
    const isSet = operator.startsWith(':') ? Boolean(value) : value !== undefined;
    if (operator.endsWith('-')) return isSet ? (value ?? '') : word;
    if (operator.endsWith('+')) return isSet ? word : '';
    if (operator.endsWith('?')) {
      if (isSet) return value ?? '';
      throw badDockerfile(`${name}: ${word || 'it is not set'}.`, `Give it with --build-arg ${name}=VALUE.`);
    }
    if (Math.max(word.length, value?.length ?? 0) > MAX_MATCHED_LENGTH) {
      throw badDockerfile(`A pattern and the value it is matched with may have ${MAX_MATCHED_LENGTH} characters each.`);
    }
    if (!operator.startsWith('/')) return trimMatch(value ?? '', word, operator);
    const replacement = this.text[this.#at - 1] === '/' ? this.unquoted('}') : '';
    return replaceMatches(value ?? '', word, replacement, operator === '//');
  }
}

/** `#` takes the shortest match off the start, and `%` off the end. Doubled, they take the longest. */
function trimMatch(value: string, pattern: string, operator: string): string {
  const side = operator.startsWith('#') ? 'start' : 'end';
  const length = compileAffixGlob(pattern, side)(value).at(operator.length === 2 ? -1 : 0) ?? 0;
  return side === 'start' ? value.slice(length) : value.slice(0, value.length - length);
}

function replaceMatches(value: string, pattern: string, replacement: string, replacesAll: boolean): string {
  const matchedLengths = compileAffixGlob(pattern, 'start');
  let result = '';
  for (let rest = value; rest !== ''; ) {
    const length = matchedLengths(rest).at(-1);
    if (length && !replacesAll) return result + replacement + rest.slice(length);
    result += length ? replacement : rest.charAt(0);
    rest = rest.slice(length || 1);
  }
  return result;
}
