import { badInput, Cleanup, formatSize, type WorkOptions } from '../../core/index.js';
import { type DiskSink, OverlaybdStack, overlaybdLayersOf, readLayerIndex, unwrapLayer } from '../../formats/index.js';
import { MAX_PART_BYTES } from '../../repository/index.js';
import { checkLimit, LIMITS, type Limits } from '../layers/limits.js';
import type { ImageLayer, ImageSource } from '../sources/image-source.js';
import { storedRuns, windowsOf } from './stored-runs.js';
import { verifiedCopy } from './verified-copy.js';

export type DiskLayer = ImageLayer & { digest: string };

export interface ConversionOptions extends WorkOptions {
  /** What the user asked for, which can only be what the image has. */
  sizeBytes?: number | undefined;
  limits?: Limits | undefined;
  stagingDir: string;
}

/** The layers that make up the disk of an overlaybd image. Undefined for an ordinary image. */
export function diskLayersOf({ artifactType, layers }: ImageSource): DiskLayer[] | undefined {
  const described = layers.filter((layer): layer is DiskLayer => layer.digest !== undefined);
  return overlaybdLayersOf({ artifactType, layers: described });
}

/** Writes the disk, and gives its size. Each layer is verified whole first, and only stored ranges are visited. */
export async function writeOverlaybdDisk(
  layers: DiskLayer[],
  disk: DiskSink,
  options: ConversionOptions,
): Promise<number> {
  await using cleanup = new Cleanup();
  const stack = await fetchStack(layers, options.stagingDir, cleanup, options);
  checkSize(stack.size, options.sizeBytes);
  const ranges = stack.dataRanges();
  const total = ranges.reduce((sum, { length }) => sum + length, 0);
  checkLimit(options.limits ?? LIMITS, 'unpackedBytes', total);

  let done = 0;
  for (const window of windowsOf(ranges)) {
    options.signal?.throwIfAborted();
    for (const { offset, bytes } of storedRuns(window.offset, await stack.read(window.offset, window.length))) {
      disk.write(offset, bytes);
    }
    await disk.ready?.();
    done += window.length;
    options.onProgress?.({ phase: 'Converting', done, total });
  }
  return stack.size;
}

function fetchStack(
  layers: DiskLayer[],
  scratchDir: string,
  cleanup: Cleanup,
  { signal, onProgress }: WorkOptions,
): Promise<OverlaybdStack> {
  const total = layers.reduce((sum, { size }) => sum + size, 0);
  let done = 0;
  const onBytes = (count: number): void => {
    signal?.throwIfAborted();
    done += count;
    onProgress?.({ phase: 'Verifying', done, total });
  };
  return OverlaybdStack.open(layers, 1, async (layer) => {
    const copy = cleanup.use(await verifiedCopy(layer.open(signal), layer.digest, scratchDir, onBytes));
    return readLayerIndex(await unwrapLayer(copy));
  });
}

function checkSize(diskBytes: number, wantedBytes: number | undefined): void {
  const has = `This overlaybd image has a disk of ${formatSize(diskBytes)}`;
  if (diskBytes > MAX_PART_BYTES) {
    throw badInput(
      'over-limit',
      `${has}, over the limit of ${formatSize(MAX_PART_BYTES)}.`,
      'Convert it with a smaller one.',
    );
  }
  if (wantedBytes !== undefined && wantedBytes !== diskBytes) {
    throw badInput('fixed-disk-size', `${has}, which cannot be resized here.`, 'Leave out --disk-size.');
  }
}
