import type { IncomingMessage, ServerResponse } from 'node:http';
import { notesOf } from './request-log.js';

export interface Patience {
  /** For calls, uploads and downloads. */
  transferMs: number;
  /** For a command's streams and a guest's own services, where a pager or a person may be what is slow. */
  streamMs: number;
}

export const PATIENCE: Patience = { transferMs: 300_000, streamMs: 24 * 3_600_000 };

function isCommandOrWatch({ url = '' }: IncomingMessage): boolean {
  return url.startsWith('/process.Process/') || url === '/filesystem.Filesystem/WatchDir';
}

/** Cuts the connection once the client has for so long neither sent what is awaited nor taken what is sent. */
export function cutOffWhenStalled(request: IncomingMessage, response: ServerResponse, patience: Patience): void {
  const notes = notesOf(request);
  const isStream = notes.route === 'proxy' || (notes.route === 'envd' && isCommandOrWatch(request));
  const limitMs = isStream ? patience.streamMs : patience.transferMs;
  const { socket } = request;
  response.setTimeout(limitMs, () => {
    const isAwaited = !request.complete && request.readableLength === 0;
    // Otherwise it is this side that takes its time, as over a commit.
    if (!isAwaited && socket.writableLength === 0) return void socket.setTimeout(limitMs);
    notes.error = 'client-stalled';
    socket.destroy();
  });
}
