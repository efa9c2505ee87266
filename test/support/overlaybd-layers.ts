import { hostPlatform, OCI_MEDIA_TYPES, overlaybdAnnotations } from '../../formats/index.js';
import type { ByteSource } from '../../formats/overlaybd/byte-source.js';
import { readLayerIndex, unwrapLayer } from '../../formats/overlaybd/layer-reader.js';
import { type Extent, encodeIndex } from '../../formats/overlaybd/lsmt-index.js';
import { encodeLsmtRecord } from '../../formats/overlaybd/lsmt-record.js';
import { OverlaybdStack } from '../../formats/overlaybd/stack.js';
import { encodeWrapper } from '../../formats/overlaybd/tar-wrapper.js';
import { ZFileEncoder } from '../../formats/overlaybd/zfile-encoder.js';
import type { ZFileOptions } from '../../formats/overlaybd/zfile-record.js';
import { addBlob, writeIndex } from './images.js';

export const UUID = '01bb4fce-3eb1-b56b-05ad-f99504dafd31';
export const LZ4: ZFileOptions = { compression: 'lz4', blockBytes: 4096, hasBlockCrcs: true };

/** Data at an offset, or with `zeroed` a count of bytes to hide. */
export type Change = { offset: number; bytes: Buffer } | { offset: number; zeroed: number };

export function lsmtFile(diskBytes: number, changes: Change[]) {
  const identity = { diskBytes, uuid: UUID };
  const pieces = [encodeLsmtRecord(identity)];
  let position = 4096;
  const extents = changes.map((change): Extent => {
    if ('zeroed' in change) return { offset: change.offset, length: change.zeroed, position, isZeroed: true };
    pieces.push(change.bytes);
    position += change.bytes.length;
    const { length } = change.bytes;
    return { offset: change.offset, length, position: position - length, isZeroed: false };
  });
  const index = encodeIndex(extents);
  const trailer = encodeLsmtRecord(identity, { indexOffset: position, entryCount: index.length / 16 });
  return Buffer.concat([...pieces, index, trailer]);
}

export function zfile(original: Buffer, options = LZ4) {
  const encoder = new ZFileEncoder(options);
  const blocks = encoder.push(original);
  const { header, tail } = encoder.finish();
  return Buffer.concat([header, blocks, tail]);
}

export function tarWrapped(payload: Buffer) {
  const { head, tail } = encodeWrapper(payload.length);
  return Buffer.concat([head, payload, tail]);
}

/** Fails the test, with an error of no known kind, on any read outside the bytes. */
export function bufferSource(bytes: Buffer): ByteSource {
  return {
    size: bytes.length,
    async read(offset, length) {
      if (!(offset >= 0 && offset + length <= bytes.length)) throw new RangeError(`Read of ${length} at ${offset}`);
      return bytes.subarray(offset, offset + length);
    },
  };
}

export async function openLayer(blob: Buffer) {
  return readLayerIndex(await unwrapLayer(bufferSource(blob)));
}

export async function openStack(...blobs: Buffer[]) {
  return OverlaybdStack.open(blobs, 1, openLayer);
}

/** Writes an OCI layout that holds one overlaybd image, tagged `latest`. */
export function writeOverlaybdLayout(folder: string, blobs: Buffer[], manifestFields: object = {}) {
  const layers = blobs
    .map((blob) => addBlob(folder, 'application/vnd.oci.image.layer.v1.tar', blob))
    .map((layer) => ({ ...layer, annotations: overlaybdAnnotations(layer) }));
  const rootfs = { type: 'layers', diff_ids: layers.map(({ digest }) => digest) };
  const config = addBlob(folder, OCI_MEDIA_TYPES.config, { ...hostPlatform(), rootfs });
  const manifest = { schemaVersion: 2, config, layers, ...manifestFields };
  return writeIndex(folder, { latest: addBlob(folder, OCI_MEDIA_TYPES.manifest, manifest) });
}
