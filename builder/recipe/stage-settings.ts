import { posix } from 'node:path';
import { badInput, MiB, shortened } from '../../core/index.js';
import { expandText, type ImageSettings, MAX_EXPOSED_PORTS, MAX_LIST_ENTRIES } from '../../formats/index.js';
import { variablesOf } from './image-settings.js';
import type { Action, EnvAction, PortRange } from './recipe.js';

/** Of all the values that a stage's steps set. A variable can make a short line stand for a long one. */
const MAX_SET_CHARACTERS = 8 * MiB;
const MAX_PATH_LENGTH = 4096;

function checkCount(count: number, limit: number, what: string): void {
  if (count > limit) throw badInput('over-limit', `The stage is over the limit of ${limit} ${what}.`, 'Use fewer.');
}

/** All that steps leave to later ones, besides the disk. It is changed in place, so a step costs what it sets. */
export class StageSettings {
  /** What a step sees: the image's variables, and over them those of the build alone. */
  readonly variables: Map<string, string>;
  readonly buildEnv: Map<string, string>;
  readonly #image: ImageSettings;
  readonly #envIndexes: Map<string, number>;
  readonly #labels: Map<string, string>;
  #exposed: PortRange[] = [];
  #counts = { ports: 0, characters: 0 };

  constructor(base: { image: ImageSettings; labels: Record<string, string>; buildEnv?: ReadonlyMap<string, string> }) {
    this.#image = { ...base.image, env: [...base.image.env] };
    this.#envIndexes = new Map(base.image.env.map((entry, index) => [entry.split('=', 1)[0] ?? '', index]));
    this.#labels = new Map(Object.entries(base.labels));
    this.buildEnv = new Map(base.buildEnv);
    this.variables = variablesOf(base.image, this.buildEnv);
  }

  /** As it stands for the next step. The ports of EXPOSE, which no step needs, are only in `finalImage`. */
  get image(): Readonly<ImageSettings> {
    return this.#image;
  }

  get labels(): Record<string, string> {
    return Object.fromEntries(this.#labels);
  }

  finalImage(): ImageSettings {
    const added = this.#exposed.flatMap(({ first, last, protocol }) =>
      Array.from({ length: last - first + 1 }, (_unused, index) => `${first + index}/${protocol}`),
    );
    const { exposedPorts = [] } = this.#image;
    return added.length === 0
      ? this.#image
      : { ...this.#image, exposedPorts: [...new Set(exposedPorts.concat(added))] };
  }

  keepsVariable(name: string): boolean {
    return this.#envIndexes.has(name);
  }

  /** For a stage that starts from this one. */
  copy(): StageSettings {
    const copy = new StageSettings(this);
    copy.#exposed = [...this.#exposed];
    copy.#counts = { ...this.#counts };
    return copy;
  }

  apply(action: Action): void {
    const image = this.#image;
    switch (action.kind) {
      case 'workdir':
        image.workingDir = posix.resolve('/', image.workingDir ?? '', action.path);
        checkCount(image.workingDir.length, MAX_PATH_LENGTH, 'characters in its working directory');
        break;
      case 'user':
        image.user = action.user;
        break;
      case 'expose':
        for (const range of action.ports) {
          this.#counts.ports += range.last - range.first + 1;
          checkCount(this.#counts.ports, MAX_EXPOSED_PORTS, 'exposed ports, counting repeats');
          this.#exposed.push(range);
        }
        break;
      case 'settings':
        Object.assign(image, action.image);
        for (const [key, value] of Object.entries(action.labels ?? {})) {
          this.#countCharacters(key.length + value.length);
          checkCount(this.#labels.set(key, value).size, MAX_LIST_ENTRIES, 'labels');
        }
        break;
      case 'env':
        this.#setVariables(action);
    }
  }

  #setVariables({ variables, expands, buildOnly, kept }: EnvAction): void {
    const expanded = variables.map(([name, written]): [string, string] => {
      const value = expands ? expandText(written, this.variables) : written;
      this.#countCharacters(name.length + value.length);
      return [name, value];
    });
    const { env } = this.#image;
    for (const [name, value] of expanded) {
      if (!/^[^=\0]+$/.test(name) || value.includes('\0')) {
        const message = `${JSON.stringify(shortened(name))} cannot be set.`;
        throw badInput('bad-variable', message, 'Give a name without "=", and no NUL.');
      }
      checkCount(this.variables.set(name, value).size, MAX_LIST_ENTRIES, 'variables');
      if (buildOnly && !kept?.includes(name)) {
        this.buildEnv.set(name, value);
        continue;
      }
      this.buildEnv.delete(name);
      const index = this.#envIndexes.get(name) ?? env.length;
      this.#envIndexes.set(name, index);
      env[index] = `${name}=${value}`;
    }
  }

  #countCharacters(count: number): void {
    this.#counts.characters += count;
    checkCount(this.#counts.characters, MAX_SET_CHARACTERS, 'characters in its variables and labels');
  }
}
