import { createHash } from 'node:crypto';
import { join } from 'node:path';
import { type ByteRange, formatUuid, GiB, type Settings, type WorkOptions } from '../../core/index.js';
import { OverlaybdLayerWriter, overlaybdAnnotations, SECTOR_BYTES, type SnapshotRecord } from '../../formats/index.js';
import type { BlobId, RegistryOptions } from '../../registry/index.js';
import { exportFiles, openFileSource, type PartSource, type Repository } from '../../repository/index.js';
import { encodeImageConfig } from '../destinations/image-config.js';
import { openDestination } from '../destinations/open-destination.js';
import { putImage, putLayer } from '../destinations/put-image.js';
import { openStaging } from '../staging/folder.js';
import { UnnamedFile } from '../staging/unnamed-file.js';
import { type StoredRun, storedRuns, windowsOf } from './stored-runs.js';

const LAYER_MEDIA_TYPE = 'application/vnd.oci.image.layer.v1.tar';
/** Registries cap the size of a blob, some at 10 GB. */
const DEFAULT_LAYER_BYTES = 8 * GiB;

export interface OverlaybdExportOptions extends RegistryOptions, Pick<WorkOptions, 'onProgress'> {
  settings: Settings;
  /** The amount of data after which another layer begins. */
  layerBytes?: number;
}

/** Writes a snapshot's disk as an overlaybd image, and returns the digest of its manifest. */
export async function exportOverlaybd(
  repository: Repository,
  record: SnapshotRecord,
  destinationText: string,
  options: OverlaybdExportOptions,
): Promise<string> {
  const { signal, layerBytes = DEFAULT_LAYER_BYTES } = options;
  await using destination = await openDestination(destinationText, { ...options, isLenient: true });
  await using staging = await openStaging(options.settings);
  const diskPath = join(staging.dir, 'disk');
  await exportFiles(repository, record, { disk: diskPath }, options);
  await using disk = await openFileSource(diskPath);

  const layers: BlobId[] = [];
  const runs = runsOf(disk, options);
  // A disk that is too large or too scattered for one layer goes on in the next.
  for (let next = await runs.next(); !next.done || layers.length === 0; ) {
    await using file = await UnnamedFile.create(staging.dir);
    const writer = new OverlaybdLayerWriter((bytes, position) => file.write(bytes, position), {
      diskBytes: disk.size,
      uuid: layerUuid(record, layers.length),
      parentUuid: layers.length > 0 ? layerUuid(record, layers.length - 1) : undefined,
    });
    while (!next.done && writer.dataBytes < layerBytes && writer.hasRoomFor(next.value.bytes.length)) {
      await writer.write(next.value.offset, next.value.bytes);
      next = await runs.next();
    }
    await writer.finish();
    layers.push(await putLayer(destination, file, options));
  }

  const described = layers.map((blob) => ({
    mediaType: LAYER_MEDIA_TYPE,
    ...blob,
    annotations: overlaybdAnnotations(blob),
  }));
  // The blobs are not compressed as tars, so each is its own diff id.
  const diffIds = layers.map(({ digest }) => digest);
  return await putImage(destination, encodeImageConfig(record, diffIds), described, signal);
}

function layerUuid({ id }: SnapshotRecord, layerIndex: number): string {
  const hex = createHash('sha256').update(`${id}/${layerIndex}`).digest('hex');
  return formatUuid(hex);
}

/** The disk's data in whole sectors. A last, partial sector is filled up with zeros. */
async function* runsOf(disk: PartSource, { signal, onProgress }: WorkOptions): AsyncGenerator<StoredRun> {
  const ranges: ByteRange[] = [];
  for await (const range of disk.ranges()) ranges.push(range);
  const total = ranges.reduce((sum, { length }) => sum + length, 0);
  let done = 0;
  for (const { offset, length } of windowsOf(ranges)) {
    signal?.throwIfAborted();
    const bytes = Buffer.alloc(Math.ceil(length / SECTOR_BYTES) * SECTOR_BYTES);
    await disk.read(bytes.subarray(0, length), offset);
    yield* storedRuns(offset, bytes);
    done += length;
    onProgress?.({ phase: 'Compressing', done, total });
  }
}
