export * from './dockerfile/arguments.js';
export * from './dockerfile/expand.js';
export * from './dockerfile/file-mode.js';
export * from './dockerfile/instructions.js';
export * from './dockerfile/patterns.js';
export { Comparison, type IsStoredOnce, withParents } from './ext4/changes.js';
export { LOST_AND_FOUND, MAX_LINKS } from './ext4/constants.js';
export { EntryMaker } from './ext4/entries.js';
export { extentData } from './ext4/extents.js';
export { type DiskInode, FileReader, LINK_LOOP } from './ext4/file-reader.js';
export { FileSystem } from './ext4/file-system.js';
export { checkDiskSize, type DiskSizing } from './ext4/geometry.js';
export { unstorablePart } from './ext4/inode.js';
export { lookingUp, NeedsWholeTree } from './ext4/lazy-tree.js';
export { Ext4Patcher } from './ext4/patcher.js';
export { ReadPool, ReadShare } from './ext4/read-pool.js';
export { type CheckTotal, type Ext4Disk, readExt4 } from './ext4/reader.js';
export {
  type Directory,
  type Extent,
  type Inode,
  type Leaf,
  newDirectory,
  type RegularFile,
  sortedChildren,
} from './ext4/tree.js';
export { type DiskSink, NO_SINK, type TreeWriter } from './ext4/tree-writer.js';
export { type ReadDisk, UNCLEAN_DISK, UNSUPPORTED_DISK } from './ext4/volume.js';
export { baseName, type Pair, walk } from './ext4/walk.js';
export { Ext4Writer } from './ext4/writer.js';
export * from './oci/config.js';
export * from './oci/digests.js';
export * from './oci/docker-archive.js';
export { checkDocumentSize, MAX_DOCUMENT_BYTES, MAX_EXPOSED_PORTS, MAX_LIST_ENTRIES } from './oci/json-document.js';
export * from './oci/manifest.js';
export * from './oci/platform.js';
export * from './overlaybd/index.js';
export * from './snapshot/index.js';
export { ByteStream } from './tar/byte-stream.js';
export * from './tar/entry.js';
export { decodeEntryLists, EntryListEncoder } from './tar/entry-list.js';
export { denseContent, MAX_UNPACKED_BYTES, sparseContent } from './tar/file-content.js';
export { isTarHeader, TAR_BLOCK_BYTES } from './tar/header.js';
export { readTar, type TarOptions } from './tar/reader.js';
export { encodeTar, encodeTarEntry, TAR_END } from './tar/writer.js';
