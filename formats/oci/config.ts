import * as z from 'zod/mini';
import { atMost } from '../../core/index.js';
import { OCI_DIGEST_SHAPE } from './digests.js';
import { MAX_EXPOSED_PORTS, MAX_LAYERS, MAX_LIST_ENTRIES, parseJsonDocument } from './json-document.js';
import { hostPlatform, type Platform } from './platform.js';

/** An image's configuration document, as far as a build needs it. Empty means unset. */
export interface OciConfig {
  platform: Platform;
  /** `NAME=value` */
  env: string[];
  user: string;
  workingDir: string;
  entrypoint: string[];
  cmd: string[];
  shell: string[];
  labels: Record<string, string>;
  /** Like `8080/tcp`. */
  exposedPorts: string[];
  onBuild: string[];
  /** The digest of each layer's uncompressed tar. */
  diffIds: string[];
}

export function emptyOciConfig(platform: Platform): OciConfig {
  return parseOciConfig(Buffer.from(JSON.stringify(platform)), 'The platform');
}

export function parseOciConfig(bytes: Buffer, what: string): OciConfig {
  const text = z.nullish(z.string());
  const texts = z.nullish(z.array(z.string()).check(atMost(MAX_LIST_ENTRIES)));
  const schema = z.object({
    os: text,
    architecture: text,
    variant: text,
    config: z.nullish(
      z.object({
        Env: texts,
        User: text,
        WorkingDir: text,
        Entrypoint: texts,
        Cmd: texts,
        Shell: texts,
        OnBuild: texts,
        Labels: z.nullish(z.record(z.string(), z.string()).check(atMost(MAX_LIST_ENTRIES))),
        ExposedPorts: z.nullish(z.record(z.string(), z.unknown()).check(atMost(MAX_EXPOSED_PORTS))),
      }),
    ),
    rootfs: z.nullish(
      z.object({
        type: z.nullish(z.literal('layers', 'only "layers" is supported')),
        diff_ids: z.nullish(
          z.array(z.string().check(z.regex(OCI_DIGEST_SHAPE, 'not a digest'))).check(atMost(MAX_LAYERS)),
        ),
      }),
    ),
  });
  const { os, architecture, variant, config, rootfs } = parseJsonDocument(bytes, schema, what);
  return {
    platform: {
      os: os || 'linux',
      architecture: architecture || hostPlatform().architecture,
      variant: variant || undefined,
    },
    env: config?.Env ?? [],
    user: config?.User ?? '',
    workingDir: config?.WorkingDir ?? '',
    entrypoint: config?.Entrypoint ?? [],
    cmd: config?.Cmd ?? [],
    shell: config?.Shell ?? [],
    labels: config?.Labels ?? {},
    exposedPorts: Object.keys(config?.ExposedPorts ?? {}),
    onBuild: config?.OnBuild ?? [],
    diffIds: rootfs?.diff_ids ?? [],
  };
}
