import { formatPlatform, type ImageSettings, type OciConfig } from '../formats/index.js';

const unlessEmpty = <T extends { length: number }>(value: T): T | undefined => (value.length > 0 ? value : undefined);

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
