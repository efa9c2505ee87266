import { collect, errorCode, formatReference, ignoring, isSnapshotId, MiB, type RefName } from '../../core/index.js';
import { addNames, listNames, removeNames } from '../../node/index.js';
import { listRefNames } from '../../repository/index.js';
import { chooseSize } from '../../runtime/index.js';
import type { Api } from '../http/api.js';
import { originOf } from '../http/public-address.js';
import { e2bTag, nameOfTemplate, templateNotFound } from '../routes/names.js';
import { TEMPLATE_ROUTES as ROUTES } from '../routes/template-routes.js';
import { planRecipe } from '../templates/recipe.js';
import type { Daemon } from './daemon.js';
import { checkMayPull } from './pull-access.js';

/** A tag may also be written whole, as name:tag. */
function bareTags(name: string, tags: readonly string[]): string[] {
  return [...new Set(tags.map((tag) => (tag.toLowerCase().startsWith(`${name}:`) ? tag.slice(name.length + 1) : tag)))];
}

function namesOf(name: string, tags: readonly string[]): RefName[] {
  const names = bareTags(name, tags).map((tag) => nameOfTemplate(`${name}:${tag}`));
  return [...new Map(names.map((each) => [each.tag, each])).values()];
}

function bytesOf(mebibytes: number | undefined): number | undefined {
  return mebibytes === undefined ? undefined : mebibytes * MiB;
}

export function addTemplateRoutes(api: Api, { node, builds, uploads }: Daemon): void {
  const { settings, repository } = node;
  api.openapi(ROUTES.addTags, async (c) => {
    const { target, tags } = c.req.valid('json');
    const { name } = nameOfTemplate(target);
    const ref = formatReference(builds.referenceOf(target));
    const buildID = await addNames(node, ref, namesOf(name, tags), { signal: c.req.raw.signal });
    return c.json({ buildID, tags: bareTags(name, tags) }, 201);
  });

  api.openapi(ROUTES.removeTags, async (c) => {
    const { name, tags } = c.req.valid('json');
    await removeNames(node, namesOf(nameOfTemplate(name).name, tags).map(formatReference), c.req.raw.signal);
    return c.body(null, 204);
  });

  /** The refs that a text means: one for name:tag, and for a bare name all of its tags. */
  async function refsOf(template: string, signal: AbortSignal): Promise<RefName[]> {
    const { name, tag } = nameOfTemplate(template);
    const all = await collect(listRefNames(repository, { name }, signal));
    const meant = template.includes(':') ? all.filter((ref) => ref.tag === tag) : all;
    if (meant.length === 0) throw templateNotFound(template);
    return meant;
  }

  api.openapi(ROUTES.find, async (c) => {
    const { name } = c.req.valid('param');
    await refsOf(name, c.req.raw.signal).catch((error: unknown) => {
      throw errorCode(error) === 'bad-name' ? templateNotFound(name) : error;
    });
    return c.json({ templateID: nameOfTemplate(name).name, public: false }, 200);
  });

  api.openapi(ROUTES.register, (c) => {
    const { alias = '', name: written = alias, tags = [], cpuCount: cpus, ...sizes } = c.req.valid('json');
    const own = nameOfTemplate(written);
    const ownTags = written.includes(':') ? [written] : tags.length === 0 ? [e2bTag(own.tag)] : [];
    const allTags = bareTags(own.name, [...ownTags, ...tags]);
    const [name = own, ...moreNames] = namesOf(own.name, allTags);
    const size = chooseSize({ cpus, memoryBytes: bytesOf(sizes.memoryMB) });
    const buildID = builds.register({ name, moreNames, ...size, freeDiskBytes: bytesOf(sizes.minFreeDiskMb) });
    const shown = { names: [own.name], aliases: [own.name], tags: allTags };
    return c.json({ templateID: own.name, buildID, public: false, ...shown }, 202);
  });

  api.openapi(ROUTES.uploadLink, async (c) => {
    const { templateID, hash } = c.req.valid('param');
    const owner = c.var.caller.name;
    const path = `/templates/${encodeURIComponent(templateID)}/files/${hash}`;
    const url = `${originOf(c.req)}${path}?grant=${uploads.grant(owner, hash)}`;
    return c.json({ present: (await uploads.find(owner, hash)) !== undefined, url }, 201);
  });

  api.openapi(ROUTES.upload, async (c) => {
    await uploads.receive(c.req.valid('query').grant, c.env.incoming);
    return c.body(null, 204);
  });

  api.openapi(ROUTES.start, async (c) => {
    const { templateID, buildID } = c.req.valid('param');
    const recipe = c.req.valid('json');
    if (recipe.fromImage) checkMayPull(c.var.caller, recipe.fromImage, settings);
    const plan = await planRecipe(recipe, {
      referenceOf: (template) => builds.referenceOf(template),
      findUpload: (hash) => uploads.find(c.var.caller.name, hash),
    });
    builds.start(templateID, buildID, plan);
    return c.json({}, 202);
  });

  api.openapi(ROUTES.status, (c) => {
    const { templateID, buildID } = c.req.valid('param');
    const { logsOffset, limit } = c.req.valid('query');
    return c.json(builds.status(templateID, buildID, logsOffset, limit), 200);
  });

  api.openapi(ROUTES.tags, async (c) => {
    const { name } = nameOfTemplate(c.req.valid('param').templateID);
    const refs = await collect(listNames(node, { pattern: name, signal: c.req.raw.signal }));
    if (refs.length === 0) throw templateNotFound(name);
    const tags = refs.map(({ tag, id, taggedAt }) => ({ tag: e2bTag(tag), buildID: id, createdAt: taggedAt }));
    return c.json(tags, 200);
  });

  api.openapi(ROUTES.remove, async (c) => {
    const { templateID } = c.req.valid('param');
    const { signal } = c.req.raw;
    if (isSnapshotId(templateID)) await removeNames(node, [templateID], signal);
    else {
      // A tag that has gone since it was listed must not keep the others.
      for (const ref of await refsOf(templateID, signal))
        await ignoring(['name-not-found'], removeNames(node, [formatReference(ref)], signal));
    }
    return c.body(null, 204);
  });
}
