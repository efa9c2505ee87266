import { errorCode, errorMessage, forEachConcurrent, inGroupsOf, log } from '../../../core/index.js';
import { refusalError } from './refusals.js';
import { type Sdk, s3 } from './sdk.js';

/** So few keys, such as a lease or a marker, are not worth loading the SDK. */
const MAX_SINGLE_DELETES = 4;
const MAX_BATCH_KEYS = 1000;
const CONCURRENT_SINGLE_DELETES = 16;

/** Stores that have no DeleteObjects, as Google's. Each refuses it with a code of its own. */
const withoutBatches = new WeakSet<Sdk>();

export async function deleteObjects(sdk: Sdk, keys: readonly string[], signal?: AbortSignal): Promise<void> {
  for (const batch of inGroupsOf(MAX_BATCH_KEYS, keys)) {
    try {
      if (keys.length > MAX_SINGLE_DELETES && !withoutBatches.has(sdk)) {
        await deleteBatch(sdk, batch, signal);
        continue;
      }
    } catch (error) {
      if (errorCode(error) !== 's3-refused') throw error;
      log.debug('Objects are deleted one by one.', { reason: errorMessage(error) });
      withoutBatches.add(sdk);
    }
    await forEachConcurrent(batch, CONCURRENT_SINGLE_DELETES, (key) => sdk.bucket.delete(key, signal));
  }
}

/** The reply is a 200 even when some keys failed, so only those that it confirms count as deleted. */
function deleteBatch(sdk: Sdk, keys: readonly string[], abortSignal?: AbortSignal): Promise<void> {
  const { address } = sdk.bucket;
  const left = new Set(keys.map((key) => address.prefix + key));
  return sdk.retrying(async (client) => {
    const Objects = [...left].map((Key) => ({ Key }));
    const command = new (s3().DeleteObjectsCommand)({ Bucket: address.bucket, Delete: { Objects } });
    const { Deleted = [], Errors = [] } = await client.send(command, { abortSignal });
    const gone = [...Deleted, ...Errors.filter(({ Code }) => Code === 'NoSuchKey')];
    // A damaged key may spell another of the batch, but then the count is short.
    const confirmed = new Set(gone.map(({ Key = '' }) => Key).filter((key) => left.has(key)));
    if (confirmed.size === left.size) return;
    if (confirmed.size === gone.length && confirmed.size + Errors.length === left.size) {
      for (const key of confirmed) left.delete(key);
    }
    const code = Errors.find(({ Code }) => Code !== 'NoSuchKey')?.Code ?? '';
    throw refusalError({ method: 'DELETE', status: 500, code, headers: {} }, address);
  }, abortSignal);
}
