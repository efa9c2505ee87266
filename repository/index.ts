export type * from './backends/backend.js';
export * from './backends/open.js';
export * from './backends/posix/posix-backend.js';
export { type CheckOptions, type CheckReport, check } from './check/check.js';
export { checkPartStored } from './check/part.js';
export * from './check/repair.js';
export * from './commit/commit.js';
export type { FindLikenesses, Likeness, PageStretch } from './commit/likeness.js';
export * from './commit/part-source.js';
export { type LocalCopies, MAX_PART_BYTES, type PartSources } from './commit/store-parts.js';
export { type PageSink, StreamedPart } from './commit/streamed-part.js';
export * from './copy/copy.js';
export type { Route } from './copy/copy-snapshot.js';
export * from './export.js';
export * from './handshake/lease.js';
export { OVERTAKEN } from './handshake/marker.js';
export type { Permits } from './handshake/permits.js';
export { checkSpared } from './handshake/round.js';
export { checkWritable } from './handshake/writer.js';
export * from './import.js';
export { DEFAULT_MAX_ANCESTORS, describeSnapshot, type SnapshotDescription } from './inspect/describe.js';
export * from './inspect/diff.js';
export * from './inspect/find-refs.js';
export * from './inspect/fork-tree.js';
export type { NameUsage } from './inspect/name-rows.js';
export { OWNERS, type Owner } from './inspect/owners.js';
export { removeChosenNames } from './inspect/remove-chosen.js';
export * from './inspect/usage.js';
export { hotSetKey, PREFIXES, packKey } from './keys.js';
export { readMember, writeMember } from './members.js';
export { BLANKS, BUILD_CACHE_PREFIX, parseLabels, writableName } from './names/pattern.js';
export { PlannedTag } from './names/planned-tag.js';
export { hasBeenUsed, listRefNames, listRefs, type Ref, readRef, resolveSnapshot } from './names/refs.js';
export { noteUse, removeName, removeReferences, setPinned, tagSnapshot } from './names/tagging.js';
export { NodeClaim } from './node-claim.js';
export { faultAsBase } from './pages/base-frames.js';
export * from './pages/frame-groups.js';
export * from './pages/maps.js';
export { storedPageAt } from './pages/moved-pages.js';
export * from './pages/pack-reader.js';
export { runPageJob, warmWorkers } from './pages/workers.js';
export * from './prune/prune.js';
export { findRecord, getRecord, loadRecord } from './records.js';
export * from './repository.js';
export {
  changeSandboxRecord,
  listSandboxIds,
  readSandboxRecord,
  SandboxCell,
  sandboxPermits,
} from './sandbox-records.js';
export { type FoundSketch, findSketches, putSketch } from './sketches.js';
export { type LocalFiles, localFolder } from './spill/local-files.js';
export * from './upgrade.js';
export * from './vanished-store.js';
export { retryingDamage } from './verified-read.js';
