import { badInput, shortened, tryParseJson } from '../../core/index.js';

export function badDockerfile(message: string, hint = 'Correct the Dockerfile.'): Error {
  return badInput('bad-dockerfile', shortened(message, 400), shortened(hint, 400));
}

/** Splits at white space outside quotes. Quotes and escapes stay in the words, for `expandWord`. */
export function splitWords(text: string, escapeCharacter: string): string[] {
  const words: string[] = [];
  let word = '';
  let quote: string | undefined;
  for (let at = 0; at <= text.length; at++) {
    const character = text.charAt(at);
    if (character === '' || (quote === undefined && /\s/.test(character))) {
      if (word !== '') words.push(word);
      word = '';
    } else if (character === escapeCharacter && quote !== "'") {
      if (at + 1 < text.length) word += character + text.charAt(++at);
    } else {
      if (character === quote) quote = undefined;
      else if (character === '"' || character === "'") quote ??= character;
      word += character;
    }
  }
  return words;
}

/** The exec form. Whatever is not a JSON array is the shell form, even if it starts with a bracket. */
export function parseExecForm(text: string): string[] | undefined {
  const value = text.startsWith('[') ? tryParseJson(text) : undefined;
  if (value === undefined) return undefined;
  if (Array.isArray(value) && value.every((item) => typeof item === 'string')) return value;
  throw badDockerfile('A JSON array here may hold only strings.');
}

/** The arguments of COPY and ADD. Only the JSON form can hold a space. */
export function parsePathList(text: string): string[] {
  return parseExecForm(text) ?? text.split(/\s+/).filter(Boolean);
}

/** The arguments of ENV and LABEL: `KEY=VALUE ...`, or one `KEY VALUE`, whose value is the rest of the line. */
export function parsePairs(text: string, escapeCharacter: string): Array<[key: string, value: string]> {
  const words = splitWords(text, escapeCharacter);
  if (!words[0]?.includes('=')) {
    const [, key, value] = /^(\S+)\s+(.+)$/s.exec(text) ?? [];
    if (key === undefined || value === undefined) throw badDockerfile('A value is missing.', 'Write KEY=VALUE.');
    return [[key, value]];
  }
  return words.map((word) => {
    const equals = word.indexOf('=');
    if (equals < 1) throw badDockerfile(`${word} is not KEY=VALUE.`, 'Put quotes around a value that holds spaces.');
    return [word.slice(0, equals), word.slice(equals + 1)];
  });
}
