import { html } from 'hono/html';
import { badInput, causeAndHint, SnapyardError } from '../../../core/index.js';
import { type ReadPool, ReadShare } from '../../../formats/index.js';
import type { FilesOptions, Node } from '../../../node/index.js';
import type { Api } from '../../http/api.js';
import { needs } from '../../http/declare.js';
import { type Caller, hasRole } from '../../keys/key-ring.js';
import type { Markup } from '../markup.js';
import { pageWith } from '../page.js';
import { PLACE, type Place } from '../place.js';
import { diffView, filesView } from './files.js';
import { namesView, treeView } from './names.js';

export const BROWSE_PATH = '/status/browse';

const problem = (text: string): Markup => html`<p class="problem">${text}</p>`;

async function viewOf(
  node: Node,
  place: Place,
  caller: Caller,
  options: FilesOptions & { signal: AbortSignal },
): Promise<Markup> {
  if (place.view === 'names') return namesView(node, place, options.signal);
  if (place.view === 'tree') return treeView(node, place, options.signal);
  if (!hasRole(caller, 'user')) return problem(`Files need a key with the role user, and this one has ${caller.role}.`);
  return place.view === 'files' ? filesView(node, place, options) : diffView(node, place, options);
}

/** The status page's script asks for it. A failure that the reader can act on is shown in the view's place. */
export function addBrowseRoute(api: Api, node: Node, pool: ReadPool): void {
  api.get(BROWSE_PATH, needs('read-only').middleware, async (c) => {
    const warnings = new Set<string>();
    using share = new ReadShare(pool);
    const options = {
      share,
      signal: c.req.raw.signal,
      onWarning: (message: string): void => void warnings.add(message),
    };
    try {
      const place = PLACE.safeParse(c.req.query()).data;
      if (!place) throw badInput('invalid-request', 'There is no such view.', 'Follow a link at the top.');
      const view = await viewOf(node, place, c.var.caller, options);
      return pageWith(200, html`${[...warnings].map(problem)}${view}`);
    } catch (error) {
      if (!(error instanceof SnapyardError)) throw error;
      return pageWith(200, problem(causeAndHint(error)));
    }
  });
}
