import { mapConcurrent } from '../../../core/index.js';
import type { ListedObject } from '../backend.js';
import { stampOf } from './conditional-writes.js';
import { fetchObject } from './reads.js';
import { garbledReply } from './refusals.js';
import { type Sdk, s3 } from './sdk.js';

/** The most that S3 gives, and its default. Alibaba's default is 100. */
const PAGE_KEYS = 1000;
const MAX_READINGS = 4;
const CONCURRENT_LOOKUPS = 16;
const MAX_PAGES_TO_ONE_PLACE = 8;
/** A versioned bucket gives empty pages while it passes over delete markers. */
const MAX_EMPTY_PAGES = 10_000;

type Cursor = { StartAfter?: string; ContinuationToken?: string };

interface Page {
  objects: ListedObject[];
  /** Undefined on the last page. */
  next: Cursor | undefined;
}

/**
 * A listing has no checksum, and a key that one hides could make prune delete live data. TLS protects it.
 * Without TLS, each page is read until it is confirmed.
 */
export async function* listObjects(sdk: Sdk, prefix: string, signal?: AbortSignal): AsyncIterable<ListedObject> {
  const read = sdk.bucket.address.endpoint.protocol === 'https:' ? readPage : readConfirmedPage;
  const timesReached = new Map<string, number>();
  let emptyPages = 0;
  for (let cursor: Cursor | undefined = {}; cursor !== undefined; ) {
    const page: Page = await read(sdk, prefix, cursor, signal);
    const place = page.objects.at(-1)?.key ?? JSON.stringify(page.next);
    const times = (timesReached.get(place) ?? 0) + 1;
    timesReached.set(place, times);
    emptyPages = page.objects.length === 0 ? emptyPages + 1 : 0;
    if (times > MAX_PAGES_TO_ONE_PLACE || emptyPages > MAX_EMPTY_PAGES) {
      throw garbledReply(sdk.bucket.address, 'a listing with no end').failure;
    }
    yield* page.objects;
    cursor = page.next;
  }
}

function readPage(sdk: Sdk, prefix: string, cursor: Cursor, abortSignal?: AbortSignal): Promise<Page> {
  const { address } = sdk.bucket;
  const Prefix = address.prefix + prefix;
  return sdk.retrying(async (client) => {
    const command = new (s3().ListObjectsV2Command)({ Bucket: address.bucket, Prefix, MaxKeys: PAGE_KEYS, ...cursor });
    const { Contents = [], IsTruncated, NextContinuationToken } = await client.send(command, { abortSignal });
    if (IsTruncated === undefined || (IsTruncated && !NextContinuationToken)) {
      throw garbledReply(address, 'a listing with no end');
    }
    const objects = Contents.map(({ Key, Size, LastModified, ETag }) => {
      if (!Key?.startsWith(Prefix) || Size === undefined || LastModified === undefined) {
        throw garbledReply(address, 'a listing with a broken entry');
      }
      return {
        key: Key.slice(address.prefix.length),
        size: Size,
        modifiedMs: LastModified.getTime(),
        stamp: stampOf(ETag),
      };
    });
    return { objects, next: IsTruncated ? { ContinuationToken: NextContinuationToken } : undefined };
  }, abortSignal);
}

async function readConfirmedPage(sdk: Sdk, prefix: string, cursor: Cursor, signal?: AbortSignal): Promise<Page> {
  const read = (): Promise<Page> => readPage(sdk, prefix, cursor, signal);
  const readings = await Promise.all([read(), read()]);
  const pages: Page[] = [...readings];
  let confirmed = findRepeated(pages);
  while (!confirmed && pages.length < MAX_READINGS) {
    pages.push(await read());
    confirmed = findRepeated(pages);
  }
  const { objects, next } = confirmed ?? (await reconcile(sdk, pages, cursor, signal));
  // Tokens differ from one reading to the next, so they cannot be confirmed. Keys can.
  const last = objects.at(-1);
  return { objects, next: next && last ? { StartAfter: sdk.bucket.address.prefix + last.key } : next };
}

function findRepeated(pages: readonly Page[]): Page | undefined {
  const texts = pages.map(({ objects, next }) => JSON.stringify([objects, next === undefined]));
  return pages.find((_, index) => texts.indexOf(texts[index] ?? '') < index);
}

/** Readings of a busy prefix never agree whole. An entry counts if two hold it, and the others are looked up. */
async function reconcile(sdk: Sdk, pages: readonly Page[], cursor: Cursor, signal?: AbortSignal): Promise<Page> {
  const seen = new Set<string>();
  const agreed = new Map<string, ListedObject>();
  const all = pages.flatMap(({ objects }) => objects);
  for (const object of all) {
    const text = JSON.stringify(object);
    if (seen.has(text)) agreed.set(object.key, object);
    seen.add(text);
  }
  const isLast = pages.every(({ next }) => next === undefined);
  const lastAgreedKey = [...agreed.keys()].sort().at(-1) ?? '';
  const keys = [...new Set(all.map(({ key }) => key))].filter((key) => isLast || key <= lastAgreedKey).sort();
  const objects = await mapConcurrent(keys, CONCURRENT_LOOKUPS, async (key) => {
    if (agreed.has(key)) return agreed.get(key);
    const found = await fetchObject(sdk.bucket, key, { range: { offset: 0, length: 1 }, signal });
    const modifiedMs = Date.parse(found?.headers['last-modified'] ?? found?.headers.date ?? '');
    return found && { key, size: found.size, modifiedMs };
  });
  return { objects: objects.filter((object) => object !== undefined), next: isLast ? undefined : cursor };
}
