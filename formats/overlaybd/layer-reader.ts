import { type ByteSource, type ReadOptions, readNamedRange, sliceSource } from './byte-source.js';
import { damagedLayer } from './errors.js';
import { decodeIndex, ENTRY_BYTES, type Extent, MAX_LAYER_ENTRIES } from './lsmt-index.js';
import { decodeLsmtTrailer, isLsmt, LSMT_RECORD_BYTES } from './lsmt-record.js';
import { findPayload, WRAPPER_HEAD_BYTES } from './tar-wrapper.js';
import { ZFileReader } from './zfile-reader.js';
import { isZFile } from './zfile-record.js';

const MAGIC_BYTES = 24;

/** The LSMT file inside a blob. */
export interface LayerFile {
  lsmt: ByteSource;
  /** Whether reads of it are checked. If not, only the whole blob's digest can vouch for its bytes. */
  hasCrcs: boolean;
}

export interface OverlaybdLayer extends LayerFile {
  /** Zero when the layer leaves the size to those below. */
  diskBytes: number;
  /** In order, and apart. */
  extents: Extent[];
}

/** Looks through the tar wrapper and the ZFile, either of which may be absent. */
export async function unwrapLayer(blob: ByteSource, options?: ReadOptions): Promise<LayerFile> {
  const head = await readNamedRange(blob, 'header', 0, Math.min(blob.size, WRAPPER_HEAD_BYTES + MAGIC_BYTES), options);
  const { offset, length } = findPayload(head, blob.size);
  const payload = sliceSource(blob, offset, length);
  if (isLsmt(head.subarray(offset))) return { lsmt: payload, hasCrcs: false };
  if (!isZFile(head.subarray(offset))) throw damagedLayer('it is neither a ZFile nor an LSMT file');
  const lsmt = await ZFileReader.open(payload, options);
  return { lsmt, hasCrcs: lsmt.hasBlockCrcs };
}

export async function readLayerIndex(file: LayerFile, options?: ReadOptions): Promise<OverlaybdLayer> {
  const trailerOffset = file.lsmt.size - LSMT_RECORD_BYTES;
  const trailer = await readNamedRange(file.lsmt, 'LSMT trailer', trailerOffset, LSMT_RECORD_BYTES, options);
  const { diskBytes, indexOffset, entryCount } = decodeLsmtTrailer(trailer);
  if (entryCount > MAX_LAYER_ENTRIES) throw damagedLayer(`its LSMT index has over ${MAX_LAYER_ENTRIES} entries`);
  const beforeTrailer = sliceSource(file.lsmt, 0, trailerOffset);
  const index = await readNamedRange(beforeTrailer, 'LSMT index', indexOffset, entryCount * ENTRY_BYTES, options);
  return { ...file, diskBytes, extents: decodeIndex(index, indexOffset) };
}
