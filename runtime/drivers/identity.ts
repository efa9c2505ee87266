import { shortened, unavailable } from '../../core/index.js';
import { missingFeatures } from './cpu-features.js';

type IdentityOf<Text, Count> = {
  vmm: Text;
  version: Text;
  /** Dotted numbers. A VMM loads states of its own first number that are no newer than its own. */
  snapshotFormat: Text;
  accelerator: Text;
  architecture: Text;
  /** The CPU that the guest sees. */
  cpu: Text;
  /** The version of the set of devices, their names and their addresses. */
  layout: Count;
};

/** What made a snapshot's memory and state. */
export type VmmIdentity = IdentityOf<string, number> & {
  /** What KVM offered the guest. An emulated CPU has none, nor has what an early release made. */
  cpuFeatures?: string;
};

/** The required fields of its schema. The caller brings the leaves, since records are parsed with zod/mini and the API with zod. */
export function identityFields<Text, Count>(text: Text, count: Count): IdentityOf<Text, Count> {
  return {
    vmm: text,
    version: text,
    snapshotFormat: text,
    accelerator: text,
    architecture: text,
    cpu: text,
    layout: count,
  };
}

function describeIdentity(identity: VmmIdentity): string {
  const { vmm, version, snapshotFormat, accelerator, architecture, cpu, layout } = identity;
  return `${vmm} ${version} (format ${snapshotFormat}, layout ${layout}, ${accelerator}, ${architecture}, ${cpu})`;
}

/** A scheduler asks this of every node for every start, so it avoids `localeCompare`. */
function readsFormat(ours: string, stored: string): boolean {
  if (ours === stored) return true;
  const [own, its] = [ours.split('.').map(Number), stored.split('.').map(Number)];
  const differences = its.map((number, place) => (own[place] ?? 0) - number);
  return differences[0] === 0 && (differences.find((difference) => difference !== 0) ?? 0) >= 0;
}

/** What keeps `ours` from restoring a snapshot that `stored` made, or undefined when nothing does. */
export function findMismatch(stored: VmmIdentity, ours: VmmIdentity): string | undefined {
  if (stored.vmm !== ours.vmm) return 'VMM';
  if (stored.architecture !== ours.architecture) return 'architecture';
  if (stored.accelerator !== ours.accelerator) return 'accelerator';
  if (stored.cpu !== ours.cpu) return 'CPU';
  const missing = ours.cpuFeatures === undefined ? [] : missingFeatures(stored.cpuFeatures ?? '', ours.cpuFeatures);
  if (missing.length > 0) return `CPU, which here lacks the CPUID bits ${shortened(missing.join(' '))},`;
  if (!readsFormat(ours.snapshotFormat, stored.snapshotFormat)) return 'snapshot format';
  if (stored.layout !== ours.layout) return 'machine layout';
  return undefined;
}

export function checkCompatible(stored: VmmIdentity, ours: VmmIdentity): void {
  const mismatch = findMismatch(stored, ours);
  if (mismatch === undefined) return;
  throw unavailable(
    'incompatible-snapshot',
    `The ${mismatch} differs: the snapshot was made by ${describeIdentity(stored)}, and this machine has ${describeIdentity(ours)}.`,
    'Restore it on a machine like the first, or boot afresh from its disk, which keeps files but not processes.',
  );
}
