import type { RouteHandler } from '@hono/zod-openapi';
import { mapConcurrent } from '../../core/index.js';
import type { Api, ApiEnv } from '../http/api.js';
import type { TemplateBuild } from '../routes/catalogue-schemas.js';
import { nameOfTemplate, templateNotFound } from '../routes/names.js';
import { pageOfRefs } from '../routes/paging.js';
import { TEMPLATE_ROUTES as ROUTES } from '../routes/template-routes.js';
import { buildsOf, lastRefs, templateOf } from '../templates/catalogue.js';
import type { Daemon } from './daemon.js';

const CONCURRENT_LOOKUPS = 16;

function anyOf(commaList: string | undefined): (values: string[]) => boolean {
  const wanted = new Set(commaList?.split(','));
  return (values) => !commaList || values.some((value) => wanted.has(value));
}

export function addCatalogueRoutes(api: Api, { node: { repository } }: Daemon): void {
  const list: RouteHandler<typeof ROUTES.list | typeof ROUTES.listV1, ApiEnv> = async (c) => {
    const { signal } = c.req.raw;
    const { items, headers } = await pageOfRefs(c.req.valid('query'), (after) => lastRefs(repository, after, signal));
    const templates = await mapConcurrent(items, CONCURRENT_LOOKUPS, async ({ name }) => {
      const found = await buildsOf(repository, name, signal);
      return found.length === 0 ? [] : [templateOf(name, found)];
    });
    return c.json(templates.flat(), 200, headers);
  };
  api.openapi(ROUTES.list, list);
  api.openapi(ROUTES.listV1, list);

  async function existingBuilds(template: string, signal: AbortSignal): Promise<TemplateBuild[]> {
    const found = await buildsOf(repository, nameOfTemplate(template).name, signal);
    if (found.length === 0) throw templateNotFound(template);
    return found;
  }

  api.openapi(ROUTES.get, async (c) => {
    const { templateID } = c.req.valid('param');
    return c.json(templateOf(nameOfTemplate(templateID).name, await existingBuilds(templateID, c.req.raw.signal)), 200);
  });

  api.openapi(ROUTES.builds, async (c) => {
    const { statuses, tags } = c.req.valid('query');
    const [hasStatus, hasTag] = [anyOf(statuses), anyOf(tags)];
    const all = await existingBuilds(c.req.valid('param').templateID, c.req.raw.signal);
    const matching = all.filter((build) => hasStatus([build.status]) && hasTag(build.tags));
    return c.json(matching, 200);
  });
}
