import { type Cleanup, damaged, errorCode, errorMessage, formatSize, isKind, log } from '../../core/index.js';
import { type OverlaybdLayer, type ReadOptions, readLayerIndex, unwrapLayer } from '../../formats/index.js';
import type { BlobId, RegistryPuller } from '../../registry/index.js';
import type { UnnamedFile } from '../staging/unnamed-file.js';
import { CachedBlob, type ChunkStore } from './cached-blob.js';
import { verifiedCopy } from './verified-copy.js';

/** Bytes can be spoiled on the way or in the cache, so a layer is called damaged only after this many bad reads. */
const READ_ATTEMPTS = 3;

export interface RemoteLayerContext {
  puller: RegistryPuller;
  store: ChunkStore;
  /** A whole layer larger than this is not copied into the cache, where it would push out all else. */
  maxCachedLayerBytes: number;
  scratchDir: string;
  /** Closes the scratch files. */
  cleanup: Cleanup;
}

/** Repeats a read that fails its check, passing over the cache and replacing what it held. */
export async function refetchingDamage<T>(read: (options: ReadOptions) => Promise<T>): Promise<T> {
  for (let attempt = 1; ; attempt++) {
    try {
      return await read({ refresh: attempt > 1 });
    } catch (error) {
      if (!isKind(error, 'damaged') || error.code !== 'overlaybd-damaged' || attempt === READ_ATTEMPTS) throw error;
    }
  }
}

/** A blob whose every byte comes from a download that matched its digest, now or in an earlier run. */
function wholeBlob(blob: BlobId, key: string, context: RemoteLayerContext): CachedBlob {
  const { puller, store, maxCachedLayerBytes, scratchDir, cleanup } = context;
  const download = async (): Promise<UnnamedFile> => {
    log.warn(`Downloading all ${formatSize(blob.size)} of ${blob.digest}: it has no CRCs, or is not served by range.`);
    const copy = cleanup.use(await verifiedCopy(puller.download(blob), blob.digest, scratchDir));
    if (blob.size <= maxCachedLayerBytes) await cached.fillFrom(copy);
    return copy;
  };
  let downloaded: Promise<UnnamedFile> | undefined;
  const cached: CachedBlob = new CachedBlob(store, `${key}/verified`, blob.size, async (offset, length) => {
    downloaded ??= download().catch((error: unknown) => {
      if (errorCode(error) === 'digest-mismatch') {
        throw damaged('digest-mismatch', errorMessage(error), 'Convert or push the image again.');
      }
      downloaded = undefined;
      throw error;
    });
    return (await downloaded).read(offset, length);
  });
  return cached;
}

/** Reads a layer's index. Its data is then fetched by range if it has CRCs, and otherwise whole. */
export function openRemoteLayer(blob: BlobId, context: RemoteLayerContext): Promise<OverlaybdLayer> {
  const { puller, store } = context;
  // Ranges are not checked against the digest, so the digest alone would let one registry plant bytes for another.
  const key = `${puller.name.host}/${puller.name.path}@${blob.digest}`;
  const whole = wholeBlob(blob, key, context);
  let isRangeIgnored = false;
  const ranged = new CachedBlob(store, key, blob.size, async (offset, length) => {
    try {
      if (!isRangeIgnored) return await puller.readRange(blob, offset, length);
    } catch (error) {
      if (errorCode(error) !== 'range-ignored') throw error;
      isRangeIgnored = true;
    }
    return whole.read(offset, length);
  });
  return refetchingDamage(async (options) => {
    const file = await unwrapLayer(ranged, options);
    return readLayerIndex(file.hasCrcs ? file : await unwrapLayer(whole, options), options);
  });
}
