import * as z from 'zod/mini';
import { parseJsonDocument } from './json-document.js';

export interface DockerArchiveEntry {
  configPath: string;
  layerPaths: string[];
  tags: string[];
}

/** Reads the `manifest.json` of a `docker save` archive. */
export function parseDockerArchiveManifest(bytes: Buffer, what: string): DockerArchiveEntry[] {
  const names = z.nullish(z.array(z.string()));
  const entries = parseJsonDocument(
    bytes,
    z.array(z.object({ Config: z.string(), Layers: names, RepoTags: names })),
    what,
  );
  return entries.map((entry) => ({
    configPath: entry.Config,
    layerPaths: entry.Layers ?? [],
    tags: entry.RepoTags ?? [],
  }));
}
