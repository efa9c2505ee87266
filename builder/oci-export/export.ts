import { createHash } from 'node:crypto';
import { type NodeStorage, SnapshotFiles } from '../../cache/index.js';
import { badInput, Cleanup, errorCode, errorMessage, type WorkOptions } from '../../core/index.js';
import { type Entry, encodeTar, parsePlatform, type SnapshotRecord } from '../../formats/index.js';
import { encodeImageConfig } from '../destinations/image-config.js';
import { openDestination } from '../destinations/open-destination.js';
import { type LayerDescriptor, putImage, putLayer } from '../destinations/put-image.js';
import { gzipInParallel } from '../layers/compress.js';
import { checkLimit, LIMITS } from '../layers/limits.js';
import { openStaging } from '../staging/folder.js';
import { UnnamedFile } from '../staging/unnamed-file.js';
import { LAYER_MEDIA_TYPE, type StagedLayer, stageBaseImage } from './base-image.js';
import { planLayer } from './layer-plan.js';

export interface OciExportOptions extends WorkOptions {
  /** The image whose layers come first, written as the source of a build is. */
  base?: string | undefined;
  /** The snapshot's `name:tag`. */
  name?: string | undefined;
}

/** Writes the files of a snapshot's disk as an ordinary image, and gives the digest of its manifest. */
export async function exportOci(
  storage: NodeStorage,
  record: SnapshotRecord,
  destinationText: string,
  { base: baseText, name, signal, onProgress }: OciExportOptions,
): Promise<string> {
  const { settings } = storage;
  const work = { signal, onProgress };
  await using cleanup = new Cleanup();
  const destination = cleanup.use(await openDestination(destinationText, { settings, signal, name }));
  const files = cleanup.use(await SnapshotFiles.open(await storage.cache(), record, { name, purpose: 'copy', signal }));
  const { dir: stagingDir } = cleanup.use(await openStaging(settings));
  const platform = record.image?.platform ? parsePlatform(record.image.platform) : undefined;
  const sourceOptions = { settings, stagingDir, platform, ...work };
  const base =
    baseText === undefined ? undefined : await stageBaseImage(baseText, sourceOptions, cleanup).catch(withOwnHint);

  const entries = await planLayer(base?.fileSystem, files.fileSystem);
  const own = await writeLayer(entries, cleanup.use(await UnnamedFile.create(stagingDir)), work);
  const layers = [...(base?.layers ?? []), own];
  const descriptors: LayerDescriptor[] = [];
  for (const { file, mediaType, annotations } of layers) {
    descriptors.push({ mediaType, ...(await putLayer(destination, file, work)), annotations });
  }
  const details = { image: record.image ?? base?.image, labels: record.labels };
  const diffIds = layers.map(({ diffId }) => diffId);
  return await putImage(destination, encodeImageConfig(details, diffIds), descriptors, signal);
}

/** The platform is the snapshot's, so there is none to choose. */
function withOwnHint(error: unknown): never {
  if (errorCode(error) !== 'missing-platform') throw error;
  throw badInput(
    'missing-platform',
    errorMessage(error),
    "Name a base for the snapshot's platform, or leave out --base.",
  );
}

const sizeOf = (entry: Entry): number => (entry.type === 'file' ? entry.size : 0);

async function writeLayer(entries: readonly Entry[], file: UnnamedFile, work: WorkOptions): Promise<StagedLayer> {
  const total = entries.reduce((sum, entry) => sum + sizeOf(entry), 0);
  checkLimit(LIMITS, 'unpackedBytes', total);
  const hash = createHash('sha256');
  async function* hashedTar(): AsyncGenerator<Buffer> {
    let done = 0;
    for await (const chunk of encodeTar(entries)) {
      work.signal?.throwIfAborted();
      hash.update(chunk);
      done += chunk.length;
      // Headers are not in the total.
      work.onProgress?.({ phase: 'Compressing', done: Math.min(done, total), total });
      yield chunk;
    }
  }
  for await (const chunk of gzipInParallel(hashedTar())) await file.write(chunk);
  return { file, mediaType: `${LAYER_MEDIA_TYPE}+gzip`, diffId: `sha256:${hash.digest('hex')}` };
}
