import { hostPlatform, parsePlatform, type SnapshotDetails } from '../../formats/index.js';
import { unlessEmpty } from '../recipe/image-settings.js';

/** An OCI config that says how to run the snapshot's disk. It has no date, so every export gives the same digest. */
export function encodeImageConfig({ image, labels }: SnapshotDetails, diffIds: readonly string[]): Buffer {
  const config = {
    ...(image?.platform ? parsePlatform(image.platform) : hostPlatform()),
    config: {
      Env: unlessEmpty(image?.env),
      User: image?.user,
      WorkingDir: image?.workingDir,
      Entrypoint: unlessEmpty(image?.entrypoint),
      Cmd: unlessEmpty(image?.cmd),
      Shell: unlessEmpty(image?.shell),
      ExposedPorts: image?.exposedPorts && Object.fromEntries(image.exposedPorts.map((port) => [port, {}])),
      Labels: labels,
    },
    rootfs: { type: 'layers', diff_ids: diffIds },
  };
  return Buffer.from(JSON.stringify(config));
}
