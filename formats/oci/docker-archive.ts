import * as z from 'zod/mini';
import { atMost } from '../../core/index.js';
import { MAX_LAYERS, MAX_LIST_ENTRIES, parseJsonDocument } from './json-document.js';

export interface DockerArchiveEntry {
  configPath: string;
  layerPaths: string[];
  tags: string[];
}

/** Reads the `manifest.json` of a `docker save` archive. */
export function parseDockerArchiveManifest(bytes: Buffer, what: string): DockerArchiveEntry[] {
  const names = (limit: number): z.ZodMiniType<string[] | null | undefined> =>
    z.nullish(z.array(z.string()).check(atMost(limit)));
  const entries = parseJsonDocument(
    bytes,
    z
      .array(z.object({ Config: z.string(), Layers: names(MAX_LAYERS), RepoTags: names(MAX_LIST_ENTRIES) }))
      .check(atMost(MAX_LIST_ENTRIES)),
    what,
  );
  return entries.map((entry) => ({
    configPath: entry.Config,
    layerPaths: entry.Layers ?? [],
    tags: entry.RepoTags ?? [],
  }));
}
