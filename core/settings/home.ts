import { homedir } from 'node:os';
import { isAbsolute, join } from 'node:path';
import { path } from './values.js';

/** Where local files go. */
export interface Home {
  configDir: string;
  /** The default repository, guest kernels and the API key. */
  dataDir: string;
  /** What may not be lost or evicted: uppers, captures, staging. */
  stateDir: string;
  cacheDir: string;
}

export function findHome(environment: NodeJS.ProcessEnv): Home {
  if (environment.SNAPYARD_HOME) {
    const home = path(environment.SNAPYARD_HOME, '.');
    return { configDir: home, dataDir: home, stateDir: join(home, 'state'), cacheDir: join(home, 'cache') };
  }
  const xdg = (variable: string, fallback: string): string => {
    const chosen = environment[variable];
    return join(chosen && isAbsolute(chosen) ? chosen : join(homedir(), fallback), 'snapyard');
  };
  return {
    configDir: xdg('XDG_CONFIG_HOME', '.config'),
    dataDir: xdg('XDG_DATA_HOME', '.local/share'),
    stateDir: xdg('XDG_STATE_HOME', '.local/state'),
    cacheDir: xdg('XDG_CACHE_HOME', '.cache'),
  };
}
