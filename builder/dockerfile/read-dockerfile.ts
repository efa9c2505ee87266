import { createReadStream } from 'node:fs';
import { stat } from 'node:fs/promises';
import { basename, join } from 'node:path';
import { badInput, formatSize, ignoring, notFound } from '../../core/index.js';
import {
  atPlace,
  ByteStream,
  badDockerfile,
  decodeLines,
  type Instruction,
  MAX_DOCKERFILE_BYTES,
  parseDockerfile,
} from '../../formats/index.js';
import type { Line } from './flags.js';
import { SETTING_KEYWORDS } from './setting-instructions.js';

/** Why each has no meaning in a template. */
export const SKIPPED_KEYWORDS = new Map([
  ['VOLUME', "a sandbox's whole disk is its own"],
  ['HEALTHCHECK', 'use --ready-cmd to wait for a service'],
  ['STOPSIGNAL', 'a sandbox is stopped as a whole'],
  ['MAINTAINER', 'use LABEL'],
  ['ONBUILD', 'only later stages of this file will run it'],
]);
/** Each starts with a copy of its base's settings. */
const MAX_STAGES = 256;
const KEYWORDS = ['FROM', 'RUN', 'COPY', 'ADD', ...SETTING_KEYWORDS, ...SKIPPED_KEYWORDS.keys()];

export type LocatedInstruction = Omit<Line, 'expand'>;

/** A FROM and what follows it. */
export interface Section {
  from: LocatedInstruction;
  /** As written. */
  base: string;
  name: string | undefined;
  instructions: LocatedInstruction[];
}

export interface DockerfileContent {
  /** The ARGs before the first FROM. */
  preamble: LocatedInstruction[];
  sections: Section[];
  ignore: string[];
}

/** One byte past the limit is enough to refuse it. */
async function readLimited(path: string): Promise<Buffer | undefined> {
  const stream = path === '-' ? process.stdin : createReadStream(path);
  const input = new ByteStream(stream[Symbol.asyncIterator]());
  try {
    return await ignoring(['ENOENT', 'ENOTDIR', 'EISDIR'], input.read(MAX_DOCKERFILE_BYTES + 1));
  } finally {
    stream.destroy();
  }
}

async function readIgnoreLines(path: string, contextDir: string): Promise<string[]> {
  const bytes = (await readLimited(`${path}.dockerignore`)) ?? (await readLimited(join(contextDir, '.dockerignore')));
  if (!bytes) return [];
  if (bytes.length <= MAX_DOCKERFILE_BYTES) return decodeLines(bytes);
  // To drop its last rules would copy what they keep out.
  const message = `The .dockerignore is over the limit of ${formatSize(MAX_DOCKERFILE_BYTES)}.`;
  throw badInput('over-limit', message, 'Use patterns in place of single names.');
}

export function checkKeyword({ keyword, text, flags }: Instruction): void {
  if (!KEYWORDS.includes(keyword)) {
    throw badDockerfile(
      `${keyword.slice(0, 40)} is not an instruction.`,
      'Check its spelling, and that the line before ends in "\\".',
    );
  }
  if (text === '' && flags.length === 0) throw badDockerfile(`${keyword} has no arguments.`);
}

export async function readDockerfile(path: string, contextDir: string): Promise<DockerfileContent> {
  const context = await ignoring(['ENOENT', 'ENOTDIR'], stat(contextDir));
  const hint = 'With -f, the source is the folder that COPY reads.';
  if (!context) throw notFound('source-not-found', `The context ${contextDir} does not exist.`, hint);
  if (!context.isDirectory()) throw badInput('bad-source', `The context ${contextDir} is not a folder.`, hint);
  const bytes = (await readLimited(path)) ?? (await readLimited(join(contextDir, path)));
  if (!bytes) throw notFound('dockerfile-not-found', `There is no file ${path}.`, 'Check the path after -f.');
  const ignore = await readIgnoreLines(path, contextDir);

  const fileName = path === '-' ? 'Dockerfile' : basename(path);
  const { escapeCharacter, instructions } = parseDockerfile(bytes, fileName);
  const content: DockerfileContent = { preamble: [], sections: [], ignore };
  for (const instruction of instructions) {
    const place = `${fileName} line ${instruction.line}`;
    try {
      addInstruction(content, { ...instruction, place, escapeCharacter });
    } catch (error) {
      throw atPlace(place, error);
    }
  }
  if (content.sections.length === 0)
    throw badDockerfile(`${fileName} has no FROM.`, 'Start it with FROM and an image.');
  return content;
}

function addInstruction({ preamble, sections }: DockerfileContent, instruction: LocatedInstruction): void {
  checkKeyword(instruction);
  const section = sections.at(-1);
  if (instruction.keyword !== 'FROM') {
    if (!section && instruction.keyword !== 'ARG') throw badDockerfile('Only ARG may stand before the first FROM.');
    (section?.instructions ?? preamble).push(instruction);
    return;
  }
  const [, base, written] = /^(\S+)(?:\s+as\s+([a-z][\w.-]*))?$/i.exec(instruction.text) ?? [];
  if (base === undefined) throw badDockerfile('FROM takes an image, and may end in AS NAME.');
  const name = written?.toLowerCase();
  if (name !== undefined && sections.some((other) => other.name === name))
    throw badDockerfile(`Two stages are named ${name}.`);
  if (sections.length === MAX_STAGES) throw badDockerfile(`The file is over the limit of ${MAX_STAGES} stages.`);
  sections.push({ from: instruction, base, name, instructions: [] });
}
