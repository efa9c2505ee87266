import { isUtf8 } from 'node:buffer';
import { legacyHookDecode as decodeText } from '@exodus/bytes/encoding-lite.js';
import { formatSize, MiB, SnapyardError } from '../../core/index.js';
import { badDockerfile, splitWords } from './arguments.js';

export const MAX_DOCKERFILE_BYTES = 4 * MiB;
const TAKES_HERE_DOCUMENTS = ['RUN', 'COPY', 'ADD'];

export interface HereDocument {
  /** As it stands among the arguments, such as `<<-"EOF"`. */
  marker: string;
  name: string;
  /** Whether variables in it are replaced, as they are unless its name is quoted. */
  expands: boolean;
  content: string;
}

export interface Instruction {
  /** Where it starts, from 1. */
  line: number;
  /** In upper case. */
  keyword: string;
  flags: string[];
  /** What follows the flags, with continued lines joined. */
  text: string;
  hereDocuments: HereDocument[];
}

export interface Dockerfile {
  escapeCharacter: string;
  instructions: Instruction[];
}

/** Says where an error arose. */
export function atPlace(place: string, error: unknown): unknown {
  if (!(error instanceof SnapyardError) || error.kind === 'interrupted') return error;
  return new SnapyardError(error.kind, error.code, `${place}: ${error.message}`, error.hint, error);
}

/** Takes what editors save: UTF-8 or UTF-16, with or without a byte order mark, and any line ending. */
export function decodeLines(bytes: Buffer): string[] {
  const text = decodeText(bytes);
  return text.split(text.includes('\n') ? '\n' : '\r').map((line) => line.replace(/\r{1,2}$/, ''));
}

/** Directives stand before everything else, comments and blank lines included. */
function findEscapeCharacter(lines: readonly string[], fileName: string): string {
  for (const [index, line] of lines.entries()) {
    const [, key, value = ''] = /^#\s*(syntax|escape|check)\s*=(.+)$/i.exec(line.trim()) ?? [];
    if (key === undefined) break;
    if (key.toLowerCase() !== 'escape') continue;
    if (['\\', '`'].includes(value.trim())) return value.trim();
    throw badDockerfile(`${fileName} line ${index + 1}: The escape character must be \\ or \`.`);
  }
  return '\\';
}

export function parseDockerfile(bytes: Buffer, fileName: string): Dockerfile {
  if (bytes.length > MAX_DOCKERFILE_BYTES) {
    throw badDockerfile(
      `${fileName} is over the limit of ${formatSize(MAX_DOCKERFILE_BYTES)}.`,
      'Check that it is a Dockerfile.',
    );
  }
  const lines = decodeLines(bytes);
  const escapeCharacter = findEscapeCharacter(lines, fileName);
  const instructions: Instruction[] = [];
  const cursor = { lines, next: 0 };
  const isLossy = !isUtf8(bytes);
  while (cursor.next < lines.length) {
    if (isBlankOrComment(lines[cursor.next] ?? '')) {
      cursor.next++;
      continue;
    }
    const line = cursor.next + 1;
    try {
      const instruction = splitInstruction(joinContinued(cursor, escapeCharacter), escapeCharacter);
      const hereDocuments = TAKES_HERE_DOCUMENTS.includes(instruction.keyword)
        ? readHereDocuments(instruction.text, cursor)
        : [];
      if (isLossy && JSON.stringify([instruction, hereDocuments]).includes('\ufffd')) {
        throw badDockerfile('The text is not UTF-8.', 'Save the file as UTF-8.');
      }
      if (instruction.keyword !== '') instructions.push({ line, ...instruction, hereDocuments });
    } catch (error) {
      throw atPlace(`${fileName} line ${line}`, error);
    }
  }
  return { escapeCharacter, instructions };
}

interface Cursor {
  lines: readonly string[];
  next: number;
}

function isBlankOrComment(line: string): boolean {
  return /^\s*(#|$)/.test(line);
}

function joinContinued(cursor: Cursor, escapeCharacter: string): string {
  let joined = '';
  while (cursor.next < cursor.lines.length) {
    const line = cursor.lines[cursor.next++] ?? '';
    if (isBlankOrComment(line)) continue;
    const trimmed = line.trimEnd();
    if (!trimmed.endsWith(escapeCharacter) || trimmed.endsWith(escapeCharacter.repeat(2))) return joined + line;
    joined += trimmed.slice(0, -1);
  }
  return joined;
}

function splitInstruction(joined: string, escapeCharacter: string): Pick<Instruction, 'keyword' | 'flags' | 'text'> {
  const [keyword = ''] = joined.trim().split(/\s/, 1);
  let text = joined.trim().slice(keyword.length).trimStart();
  const flags: string[] = [];
  for (const word of text.startsWith('--') ? splitWords(text, escapeCharacter) : []) {
    if (!word.startsWith('--')) break;
    text = text.slice(word.length).trimStart();
    if (word === '--') break;
    flags.push(word);
  }
  return { keyword: keyword.toUpperCase(), flags, text };
}

function readHereDocuments(text: string, cursor: Cursor): HereDocument[] {
  if (!text.includes('<<')) return [];
  const words = splitWords(text, '\\');
  return words.flatMap((word, index) => {
    // A shell allows a space before the name, but `1 << 4` is arithmetic.
    const next = words[index + 1] ?? '';
    const marker = /^\d*<<-?$/.test(word) && /^["'\\A-Z_]/.test(next) ? `${word} ${next}` : word;
    const [, dash, quotedName] = /^\d*<<(-?) ?([^<\s=-][^<]*)$/.exec(marker) ?? [];
    if (quotedName === undefined) return [];
    const name = quotedName.replace(/["'\\]/g, '');
    let content = '';
    while (cursor.next < cursor.lines.length) {
      const written = cursor.lines[cursor.next++] ?? '';
      const line = dash ? written.replace(/^\t+/, '') : written;
      if (line === name) return [{ marker, name, expands: name === quotedName, content }];
      content += `${line}\n`;
    }
    throw badDockerfile(
      `The here-document ${name} does not end.`,
      `Close it with a line that holds only ${name}, with no space around it.`,
    );
  });
}
