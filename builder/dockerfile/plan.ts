import { formatSize, log, present } from '../../core/index.js';
import {
  atPlace,
  badDockerfile,
  expandWord,
  formatPlatform,
  hostPlatform,
  MAX_DOCKERFILE_BYTES,
  type Platform,
  parseDockerfile,
  parsePlatform,
  type Variables,
} from '../../formats/index.js';
import type { Bases } from '../bases/bases.js';
import type { BuildContext } from '../context/build-context.js';
import type { Action, Base, CopyOrigin, Stage } from '../recipe/recipe.js';
import { StageSettings } from '../recipe/stage-settings.js';
import { copyAction } from './copy-instruction.js';
import { findBase } from './find-base.js';
import { type Line, reachesOutside, readFlags, warnOfSkip } from './flags.js';
import { chosenByImage, maskedVariablesOf, setMaskedVariables } from './image-variables.js';
import {
  checkKeyword,
  type DockerfileContent,
  type LocatedInstruction,
  readDockerfile,
  type Section,
  SKIPPED_KEYWORDS,
} from './read-dockerfile.js';
import { isProxyArgument, runActions } from './run-instruction.js';
import { declaredArguments, type Scope, settingAction } from './setting-instructions.js';

const MAX_LABEL_LENGTH = 80;

export interface DockerfileRequest {
  /** A path, or `-` for standard input. */
  dockerfile: string;
  contextDir: string;
  buildArgs?: Record<string, string> | undefined;
  /** For `RUN --mount=type=secret`, by id. */
  secrets?: ReadonlyMap<string, Buffer> | undefined;
  /** The stage to stop at. By default, the last. */
  target?: string | undefined;
}

type PlanRequest = DockerfileRequest & { platform: Platform | undefined };

interface PlannedStage extends Stage {
  settings: StageSettings;
  /** Its ONBUILD instructions. */
  onBuild: string[];
  /** Its variables, without the values that an image gave them. */
  masked: Map<string, string>;
}

/** Turns a Dockerfile into the stages that its target needs. It reads the bases' settings, and none of their layers. */
export async function planDockerfile(request: PlanRequest, context: BuildContext, bases: Bases): Promise<Stage[]> {
  const content = await readDockerfile(request.dockerfile, request.contextDir);
  const { sections } = content;
  const target =
    request.target === undefined
      ? sections.at(-1)
      : sections.find(({ name }) => name === request.target?.toLowerCase());
  if (!target) {
    const names = sections.flatMap(({ name }) => name ?? []).join(', ');
    throw badDockerfile(
      `There is no stage named ${request.target}.`,
      names ? `Choose one of: ${names}.` : 'Name one with FROM ... AS.',
    );
  }
  const declared = [content.preamble, ...sections.map(({ instructions }) => instructions)]
    .flat()
    .filter(({ keyword }) => keyword === 'ARG');
  const names = new Set(declared.flatMap(({ text }) => text.split(/\s+/).map((word) => word.split('=')[0])));
  for (const name of Object.keys(request.buildArgs ?? {})) {
    if (!names.has(name) && !isProxyArgument(name)) log.warn(`No ARG declares the build argument ${name}.`);
  }
  return new Planner(request, content, context, bases).plan(target);
}

function platformArguments(prefix: string, platform: Platform): Array<[string, string]> {
  const values = {
    PLATFORM: formatPlatform(platform),
    OS: platform.os,
    ARCH: platform.architecture,
    VARIANT: platform.variant ?? '',
  };
  return Object.entries(values).map(([name, value]) => [prefix + name, value]);
}

function labelOf({ place, keyword, flags, text }: LocatedInstruction): string {
  // An ADD's URL may hold a password, and labels go to logs.
  const written = [keyword, ...flags, text]
    .join(' ')
    .replace(/\s+/g, ' ')
    .replace(/:\/\/[^/\s@]*@/g, '://');
  return `${place}: ${written.length > MAX_LABEL_LENGTH ? `${written.slice(0, MAX_LABEL_LENGTH)}...` : written}`;
}

async function atLine<T>(
  instruction: LocatedInstruction,
  variables: Variables,
  read: (line: Line) => T | Promise<T>,
): Promise<T> {
  let expandedLength = 0;
  const expand = (word: string): string => {
    const expanded = expandWord(word, variables, instruction.escapeCharacter);
    expandedLength += expanded.length;
    if (expandedLength <= 2 * MAX_DOCKERFILE_BYTES) return expanded;
    throw badDockerfile(`The line expands to over ${formatSize(2 * MAX_DOCKERFILE_BYTES)}.`);
  };
  try {
    return await read({ ...instruction, expand });
  } catch (error) {
    throw atPlace(instruction.place, error);
  }
}

class Planner {
  /** Each after those that it needs. */
  readonly #stages: PlannedStage[] = [];
  readonly #indexes = new Map<Section, number | 'under way'>();
  readonly #buildArgs: Variables;
  readonly #globalArgs: Map<string, string>;

  constructor(
    private readonly request: PlanRequest,
    private readonly content: DockerfileContent,
    private readonly context: BuildContext,
    private readonly bases: Bases,
  ) {
    this.#buildArgs = new Map(Object.entries(request.buildArgs ?? {}));
    this.#globalArgs = new Map([
      ...platformArguments('BUILD', hostPlatform()),
      ...platformArguments('TARGET', request.platform ?? hostPlatform()),
    ]);
  }

  async plan(target: Section): Promise<Stage[]> {
    const scope = { buildArgs: this.#buildArgs, globalArgs: this.#globalArgs };
    for (const instruction of this.content.preamble) {
      for (const [name, value] of await atLine(instruction, this.#globalArgs, (line) =>
        declaredArguments(line, scope),
      )) {
        if (value !== undefined) this.#globalArgs.set(name, value);
      }
    }
    await this.#planSection(target);
    return this.#stages.map(({ label, base, steps }) => ({ label, base, steps }));
  }

  async #planSection(section: Section): Promise<number> {
    const known = this.#indexes.get(section);
    if (known === 'under way') throw badDockerfile('The stages depend on one another in a circle.');
    if (known !== undefined) return known;
    this.#indexes.set(section, 'under way');

    const { stage, triggers } = await atLine(section.from, this.#globalArgs, async (line) => {
      const written = readFlags(line, ['platform']).get('platform')?.at(-1);
      const earlier = this.content.sections.slice(0, this.content.sections.indexOf(section));
      const base = await this.#findBase(
        line.expand(section.base),
        earlier,
        written ? parsePlatform(written) : this.request.platform,
      );
      const { settings, masked, onBuild } = await this.#describe(base);
      const started: PlannedStage = { label: labelOf(line), base, steps: [], settings, masked, onBuild: [] };
      return { stage: started, triggers: onBuild.flatMap((text) => triggersOf(text, line, base)) };
    });
    let hasCommand = false;
    for (const instruction of [...triggers, ...section.instructions]) {
      const { settings } = stage;
      const scope = { settings, hasCommand, buildArgs: this.#buildArgs, globalArgs: this.#globalArgs };
      await atLine(instruction, settings.variables, async (line) => {
        if (line.keyword === 'ONBUILD') stage.onBuild.push(line.text);
        const reason = SKIPPED_KEYWORDS.get(line.keyword);
        if (reason) return warnOfSkip(line, line.keyword, reason);
        const actions = await this.#actionsOf(line, scope, stage.masked);
        for (const action of actions) {
          stage.steps.push({ ...action, label: labelOf(line), isQuiet: action !== actions.at(-1) });
          const names = action.kind === 'env' ? action.variables.map(([name]) => name) : [];
          if (names.length > 0) setMaskedVariables(stage.masked, line, scope, names);
          settings.apply(action);
        }
      });
      hasCommand ||= instruction.keyword === 'CMD';
    }
    this.#indexes.set(section, this.#stages.length);
    return this.#stages.push(stage) - 1;
  }

  async #actionsOf(line: Line, scope: Scope, masked: Variables): Promise<Action[]> {
    const findOrigin = (from: string | undefined, isChosenByImage: boolean): Promise<CopyOrigin> =>
      this.#findOrigin(from, line, isChosenByImage);
    const { secrets = new Map() } = this.request;
    if (line.keyword === 'RUN')
      return runActions(line, { buildArgs: this.#buildArgs, masked }, { secrets, findOrigin });
    if (line.keyword !== 'COPY' && line.keyword !== 'ADD') return [settingAction(line, scope)];
    return [await copyAction(line, { variables: scope.settings.variables, masked }, findOrigin)];
  }

  async #findOrigin(
    from: string | undefined,
    { place, isFromImage }: Line,
    isChosenByImage: boolean,
  ): Promise<CopyOrigin> {
    const { sections, ignore } = this.content;
    if (from === undefined) return { kind: 'folder', path: this.request.contextDir, ignore };
    if (/^\d+$/.test(from)) {
      const section = sections[Number(from)];
      if (!section) throw badDockerfile(`There is no stage ${from}.`, 'Stages count from 0.');
      return { kind: 'stage', index: await this.#planSection(section) };
    }
    const isStage = sections.some(({ name }) => name === from.toLowerCase());
    if (!isStage && isFromImage) throw reachesOutside(`--from=${from}`);
    if (!isStage && isChosenByImage) throw chosenByImage('what --from names');
    const base = await this.#findBase(from, sections, this.request.platform);
    if (base.kind === 'stage') return base;
    const stage = { label: `${place}: --from=${from}`, base, steps: [], ...(await this.#describe(base)) };
    return { kind: 'stage', index: this.#stages.push(stage) - 1 };
  }

  async #findBase(text: string, sections: readonly Section[], platform: Platform | undefined): Promise<Base> {
    if (text === '') throw badDockerfile('The name of the image is empty.', 'Declare its ARG before the first FROM.');
    const section = sections.find(({ name }) => name === text.toLowerCase());
    if (section) return { kind: 'stage', index: await this.#planSection(section) };
    return findBase(text, { contextDir: this.request.contextDir, platform }, this.context);
  }

  async #describe(base: Base): Promise<Pick<PlannedStage, 'settings' | 'masked' | 'onBuild'>> {
    if (base.kind === 'stage') {
      const { settings, masked, onBuild } = present(this.#stages[base.index]);
      return { settings: settings.copy(), masked: new Map(masked), onBuild };
    }
    const { image, labels, onBuild } = await this.bases.open(base);
    return { settings: new StageSettings({ image, labels }), masked: maskedVariablesOf(image), onBuild };
  }
}

function triggersOf(text: string, { place }: Line, base: Base): LocatedInstruction[] {
  const { instructions, escapeCharacter } = parseDockerfile(Buffer.from(text), 'ONBUILD');
  for (const instruction of instructions) {
    checkKeyword(instruction);
    // A later stage would run the inner one as if this file had written it.
    if (instruction.keyword === 'ONBUILD') throw badDockerfile('ONBUILD cannot be followed by ONBUILD.');
  }
  const location = { escapeCharacter, place: `${place} (ONBUILD)`, isFromImage: base.kind !== 'stage' };
  return instructions.map((instruction) => ({ ...instruction, ...location }));
}
