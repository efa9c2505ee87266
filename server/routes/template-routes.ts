import { createRoute } from '@hono/zod-openapi';
import { z } from 'zod';
import { fields, MAX_ENTRIES, maybe, PAGING, text, time } from '../../client/index.js';
import { atMost } from '../../core/index.js';
import { FAILURES, json, NEXT_PAGE, NO_CONTENT, needs } from '../http/declare.js';
import { Template, TemplateBuild } from './catalogue-schemas.js';

const tags = ['templates'];
const READ = { method: 'get' as const, tags, ...needs('read-only') };
const CHANGE = { method: 'post' as const, tags, ...needs('user') };

const templateID = z.string().describe("The template's name.");
const filesHash = z.string().regex(/^[0-9a-f]{64}$/);
const tagList = z.array(z.string()).check(atMost(64));
const buildParams = z.object({ templateID, buildID: z.string() });
const fileParams = z.object({ templateID, hash: filesHash });

const NewTemplate = fields({
  name: maybe(z.string()).describe('name or name:tag.'),
  alias: maybe(z.string()).describe('The older word for name.'),
  tags: maybe(tagList),
  cpuCount: maybe(z.int().min(1)),
  memoryMB: maybe(z.int().min(1)),
  minFreeDiskMb: maybe(z.int().min(0)),
});

const BuildStep = fields({
  type: z.enum(['RUN', 'COPY', 'ENV', 'WORKDIR', 'USER']),
  args: maybe(z.array(text).check(atMost(MAX_ENTRIES * 2))),
  filesHash: maybe(filesHash),
  force: maybe(z.boolean()),
  forceUpload: maybe(z.boolean()),
  resolveSymlinks: maybe(z.boolean()),
  gzip: maybe(z.boolean()),
});
export type BuildStep = z.output<typeof BuildStep>;

const BuildRecipe = fields({
  fromImage: maybe(text).describe('An image in a registry. It is never a path.'),
  fromTemplate: maybe(text),
  fromImageRegistry: maybe(z.object({ type: z.string(), username: maybe(text), password: maybe(text) })),
  force: maybe(z.boolean()),
  steps: maybe(z.array(BuildStep).check(atMost(1000))),
  startCmd: maybe(text),
  readyCmd: maybe(text),
});
export type BuildRecipe = z.output<typeof BuildRecipe>;

const LogEntry = z.object({
  timestamp: time,
  level: z.enum(['info', 'warn']),
  message: z.string(),
  step: z.string().optional(),
});
export type LogEntry = z.output<typeof LogEntry>;

const BuildStatus = z.object({
  templateID,
  buildID: z.string(),
  status: z.enum(['waiting', 'building', 'ready', 'error']),
  logs: z.array(z.string()),
  logEntries: z.array(LogEntry),
  reason: z.object({ message: z.string(), step: z.string().optional() }).optional(),
  snapshotID: z.string().optional().describe('The id of the snapshot that it made.'),
});
export type BuildStatus = z.output<typeof BuildStatus>;

const names = z.array(z.string());
const commaList = z.string().optional().describe('Joined by commas.');

const LIST = {
  ...READ,
  summary: 'List templates by name',
  request: { query: z.object(PAGING) },
  responses: { 200: json(z.array(Template), NEXT_PAGE), ...FAILURES },
};

/** Those with a fixed second segment come first, so that it is not taken for a template's name. */
export const TEMPLATE_ROUTES = {
  addTags: createRoute({
    ...CHANGE,
    path: '/templates/tags',
    summary: 'Point tags at a build',
    request: { body: json(fields({ target: z.string(), tags: tagList.min(1) })) },
    responses: { 201: json(z.object({ buildID: z.string(), tags: names })), ...FAILURES },
  }),
  removeTags: createRoute({
    ...CHANGE,
    method: 'delete',
    path: '/templates/tags',
    summary: 'Remove tags',
    request: { body: json(fields({ name: z.string(), tags: tagList.min(1) })) },
    responses: NO_CONTENT,
  }),
  find: createRoute({
    ...READ,
    path: '/templates/aliases/{name}',
    summary: 'Whether a template exists',
    request: { params: z.object({ name: z.string() }) },
    responses: { 200: json(z.object({ templateID, public: z.boolean() })), ...FAILURES },
  }),
  list: createRoute({ ...LIST, path: '/v2/templates' }),
  listV1: createRoute({ ...LIST, path: '/templates' }),
  get: createRoute({
    ...READ,
    path: '/v2/templates/{templateID}',
    summary: 'Show a template',
    request: { params: z.object({ templateID }) },
    responses: { 200: json(Template), ...FAILURES },
  }),
  builds: createRoute({
    ...READ,
    path: '/templates/{templateID}/builds',
    summary: "List all the snapshots that a template's tags point at, newest first",
    request: {
      params: z.object({ templateID }),
      query: z.object({ statuses: commaList, tags: commaList }),
    },
    responses: { 200: json(z.array(TemplateBuild)), ...FAILURES },
  }),
  register: createRoute({
    ...CHANGE,
    path: '/v3/templates',
    summary: 'Begin a build',
    request: { body: json(NewTemplate) },
    responses: {
      202: json(z.object({ templateID, buildID: z.string(), public: z.boolean(), names, tags: names, aliases: names })),
      ...FAILURES,
    },
  }),
  uploadLink: createRoute({
    ...CHANGE,
    method: 'get',
    path: '/templates/{templateID}/files/{hash}',
    summary: 'Where to upload the files of a COPY step',
    request: { params: fileParams },
    responses: { 201: json(z.object({ present: z.boolean(), url: z.string() })), ...FAILURES },
  }),
  upload: createRoute({
    method: 'put',
    tags,
    path: '/templates/{templateID}/files/{hash}',
    summary: 'Upload a tar. The link carries its own authorisation',
    request: {
      params: z.object({ templateID, hash: z.string() }),
      query: z.object({ grant: z.string().optional() }),
      body: { content: { 'application/octet-stream': { schema: { type: 'string', format: 'binary' } } } },
    },
    responses: NO_CONTENT,
  }),
  start: createRoute({
    ...CHANGE,
    path: '/v2/templates/{templateID}/builds/{buildID}',
    summary: 'Give a build its steps, and start it',
    request: { params: buildParams, body: json(BuildRecipe) },
    responses: { 202: json(z.object({})), ...FAILURES },
  }),
  status: createRoute({
    ...READ,
    path: '/templates/{templateID}/builds/{buildID}/status',
    summary: "A build's state, and its log from an offset",
    request: {
      params: buildParams,
      query: z.object({
        logsOffset: z.coerce.number().int().min(0).default(0),
        limit: z.coerce.number().int().min(1).max(1000).default(1000),
      }),
    },
    responses: { 200: json(BuildStatus), ...FAILURES },
  }),
  tags: createRoute({
    ...READ,
    path: '/templates/{templateID}/tags',
    summary: "List a template's tags",
    request: { params: z.object({ templateID }) },
    responses: { 200: json(z.array(z.object({ tag: z.string(), buildID: z.string(), createdAt: time }))), ...FAILURES },
  }),
  remove: createRoute({
    ...CHANGE,
    method: 'delete',
    path: '/templates/{templateID}',
    summary: 'Remove name:tag, or every tag of a name',
    request: { params: z.object({ templateID }) },
    responses: NO_CONTENT,
  }),
};
