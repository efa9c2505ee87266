import { badInput, log, shortened } from '../../core/index.js';
import { badDockerfile, type Instruction } from '../../formats/index.js';

/** An instruction as the planner meets it. */
export interface Line extends Instruction {
  /** Such as `Dockerfile line 3`. */
  place: string;
  escapeCharacter: string;
  /** A base image's ONBUILD, which is trusted no more than the image. */
  isFromImage?: boolean;
  /** Replaces the variables that are set at this line. */
  expand(word: string): string;
}

export function cannotHonour(what: string, hint: string): Error {
  return badInput('unsupported-instruction', `${shortened(what)} is not supported.`, hint);
}

/** The host fetches what COPY and ADD name, so an image that chose it could read the host's files and services. */
export function reachesOutside(what: string): Error {
  return badInput(
    'untrusted-trigger',
    `An image's ONBUILD may copy only from the context or a stage, and this one uses ${shortened(what)}.`,
    'Start from an image without it, and write the instruction in the Dockerfile.',
  );
}

export function warnOfSkip({ place }: Pick<Line, 'place'>, what: string, reason: string): void {
  log.warn(`${place}: ${what} is skipped: ${reason}.`);
}

/** Each flag's values, expanded. A flag that is not known is refused. */
export function readFlags({ flags, keyword, expand }: Line, known: readonly string[]): Map<string, string[]> {
  const values = new Map<string, string[]>();
  for (const flag of flags) {
    const [name = '', value] = flag.slice(2).split(/=(.*)/s, 2);
    if (!known.includes(name)) {
      throw cannotHonour(
        `${keyword} --${name}`,
        `${keyword} takes ${known.map((each) => `--${each}`).join(', ') || 'no flags'}.`,
      );
    }
    if (value === undefined && name !== 'link' && name !== 'parents')
      throw badDockerfile(`--${name} has no value.`, `Write --${name}=VALUE.`);
    const given = values.get(name) ?? [];
    given.push(expand(value ?? ''));
    values.set(name, given);
  }
  return values;
}
