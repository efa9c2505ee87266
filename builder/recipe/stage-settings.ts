import { posix } from 'node:path';
import { badInput } from '../../core/index.js';
import { expandText, type ImageSettings } from '../../formats/index.js';
import { variablesOf, withVariable } from './image-settings.js';
import type { Action } from './recipe.js';

/** All that steps leave to later ones, besides the disk. */
export interface StageSettings {
  image: ImageSettings;
  labels: Record<string, string>;
  buildEnv: ReadonlyMap<string, string>;
}

export function settingsAfter(before: StageSettings, action: Action): StageSettings {
  const { image, labels } = before;
  switch (action.kind) {
    case 'workdir':
      return { ...before, image: { ...image, workingDir: posix.resolve('/', image.workingDir ?? '', action.path) } };
    case 'user':
      return { ...before, image: { ...image, user: action.user } };
    case 'settings':
      return { ...before, image: { ...image, ...action.image }, labels: { ...labels, ...action.labels } };
    case 'env': {
      const after = { ...before, buildEnv: new Map(before.buildEnv) };
      for (const [name, written] of action.variables) {
        const value = action.expands ? expandText(written, variablesOf(image, before.buildEnv)) : written;
        if (!/^[^=\0]+$/.test(name) || value.includes('\0')) {
          throw badInput(
            'bad-variable',
            `${JSON.stringify(name)} cannot be set.`,
            'Give a name without "=", and no NUL.',
          );
        }
        if (action.buildOnly) {
          after.buildEnv.set(name, value);
        } else {
          after.buildEnv.delete(name);
          after.image = withVariable(after.image, name, value);
        }
      }
      return after;
    }
    default:
      return before;
  }
}
