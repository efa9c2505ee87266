// The host opens what `--from` and a URL name. A base image sets variables too, and even shadows an ARG, so each such
// word is expanded a second time with the image's values masked, to see whether the image had a say in it.
import { badInput } from '../../core/index.js';
import { expandWord, type ImageSettings, type Variables } from '../../formats/index.js';
import { variablesOf } from '../recipe/image-settings.js';
import type { Line } from './flags.js';
import { type Scope, settingAction } from './setting-instructions.js';

/** It cannot be part of a host's name. */
const MASK = '<image>';

export function maskedVariablesOf(image: ImageSettings): Map<string, string> {
  return new Map([...variablesOf(image, new Map()).keys()].map((name) => [name, MASK]));
}

export function maskedLine(line: Line, masked: Variables): Line {
  return { ...line, expand: (word) => expandWord(word, masked, line.escapeCharacter) };
}

/** Adds an ENV or ARG line to the masked variables. `names` are those that it really sets. */
export function setMaskedVariables(
  masked: Map<string, string>,
  line: Line,
  scope: Scope,
  names: readonly string[],
): void {
  const action = line.isFromImage ? undefined : settingAction(maskedLine(line, masked), scope);
  const values = new Map(action?.kind === 'env' ? action.variables : []);
  for (const name of names) masked.set(name, values.get(name) ?? MASK);
}

export function chosenByImage(what: string): Error {
  return badInput(
    'untrusted-variable',
    `A variable that the base image sets decides ${what}.`,
    'Write it out, or set it with ENV or with an ARG whose name the image does not use.',
  );
}
