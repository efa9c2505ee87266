// What a boot starts besides the agent. It is kept with the image's settings, so every later snapshot inherits it.
import { badInput, shortened } from '../../core/index.js';
import type { ImageSettings, Startup } from '../../formats/index.js';

const MAX_PATH_BYTES = 1024;

/** Undefined if the request asks for nothing. */
export function startupOf({ init, startsEntrypoint }: Startup): Startup | undefined {
  if (init !== undefined && (!/^\/[^\0]+$/.test(init) || Buffer.byteLength(init) > MAX_PATH_BYTES)) {
    const hint = 'Give an absolute path in the image, such as /sbin/init.';
    throw badInput('bad-init', `${JSON.stringify(shortened(init))} cannot be an init.`, hint);
  }
  return init || startsEntrypoint
    ? { ...(init && { init }), ...(startsEntrypoint && { startsEntrypoint }) }
    : undefined;
}

export function withStartup(image: ImageSettings | undefined, startup: Startup | undefined): ImageSettings {
  const result = { env: [], ...image, ...startup };
  if (result.startsEntrypoint && !result.entrypoint?.length && !result.cmd?.length)
    throw badInput('no-command', 'The image has no ENTRYPOINT or CMD to start.', 'Leave out --start-entrypoint.');
  return result;
}
