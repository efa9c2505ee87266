import { formatPlatform, type ImageSettings, type OciConfig } from '../../formats/index.js';

export function unlessEmpty<T extends { length: number }>(value: T | undefined): T | undefined {
  return value?.length ? value : undefined;
}

export function imageSettingsOf(config: OciConfig, source: string): ImageSettings {
  return {
    env: config.env,
    user: unlessEmpty(config.user),
    workingDir: unlessEmpty(config.workingDir),
    entrypoint: unlessEmpty(config.entrypoint),
    cmd: unlessEmpty(config.cmd),
    shell: unlessEmpty(config.shell),
    exposedPorts: unlessEmpty(config.exposedPorts),
    platform: formatPlatform(config.platform),
    source,
  };
}

/** What Docker gives an image that sets none. */
const DEFAULT_PATH = '/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin';

export function shellOf(image: ImageSettings): string[] {
  return image.shell ?? ['/bin/sh', '-c'];
}

/** The variables that a step sees: the image's, and over them those of the build alone. */
export function variablesOf(image: ImageSettings, buildEnv: ReadonlyMap<string, string>): Map<string, string> {
  const pairs = image.env.map((entry): [string, string] => {
    const [name = '', value = ''] = entry.split(/=(.*)/s, 2);
    return [name, value];
  });
  return new Map([['PATH', DEFAULT_PATH], ...pairs.filter(([name]) => name !== ''), ...buildEnv]);
}
