import type { ListedSandbox } from '../../../client/index.js';
import { MiB, parseDuration } from '../../../core/index.js';

/** The API counts time in seconds. */
export function parseSeconds(text: string): number {
  return parseDuration(text) / 1000;
}

/** A sandbox in the command line's words, and without its tokens. */
export function shownSandbox(sandbox: ListedSandbox): Record<string, unknown> {
  const { state, template, createdAt, startedAt, endAt, metadata, checkpoint, forkedFrom, loss } = sandbox;
  return {
    id: sandbox.sandboxID,
    state,
    template,
    templateId: sandbox.buildID,
    image: sandbox.image,
    node: sandbox.clientID || null,
    cpus: sandbox.cpuCount,
    memoryBytes: sandbox.memoryMB * MiB,
    diskBytes: sandbox.diskSizeMB * MiB,
    createdAt,
    startedAt,
    endAt,
    metadata,
    checkpoint,
    forkedFrom,
    loss,
  };
}
