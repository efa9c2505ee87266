import type { StartDiskOrigin } from '../builder/index.js';
import { type CounterValues, Learner, type Observation } from '../cache/index.js';
import {
  badInput,
  Cleanup,
  eitherSignal,
  isKind,
  parseReference,
  unavailable,
  type WorkOptions,
} from '../core/index.js';
import {
  CommandNotStarted,
  checkEverFits,
  checkRestoredSize,
  chooseSize,
  Host,
  type Machine,
  type WantedSize,
} from '../runtime/index.js';
import { findOrigin, type Origin } from './find.js';
import { obtainStartDisk } from './on-demand.js';
import type { Node } from './open-node.js';

/** The command has ended, and learning only saves time. */
const MAX_LEARNING_MS = 10_000;

export interface RunRequest extends WorkOptions, WantedSize {
  /** When empty, the image's own command. */
  argv: readonly string[];
  /** Boots even a snapshot that has memory. */
  boot?: boolean;
  internet?: boolean;
  drives?: ReadonlyArray<{ ref: string; path: string; readOnly?: boolean }> | undefined;
  /** Called once the command has ended. */
  onStats?(stats: RunStats): void;
}

export interface RunStats {
  start: 'restore' | 'boot';
  /** Where the start's time went. */
  phaseMs: Record<string, number>;
  servedBytes: number;
  /** For how long the guest's reads waited in all. */
  waitedMs: number;
  cache: CounterValues | undefined;
}

/** Starts a VM, has `execute` run the command with the caller's own input and output, and discards the VM. */
export async function run<Result extends { status: number }>(
  node: Node,
  source: string | { image: string },
  request: RunRequest,
  execute: (machine: Machine, argv: readonly string[]) => Promise<Result>,
): Promise<Result> {
  const { memoryBytes } = chooseSize(request);
  if (request.memoryBytes !== undefined) checkEverFits(node.settings, memoryBytes);
  await using held = new Cleanup();
  const observations: Observation[] = [];
  await using host = await Host.open(node, { onObserved: (observation) => observations.push(observation) });
  const findingMs = performance.now();
  const origin = await findStart(node, source, request, held);
  const store = performance.now() - findingMs;
  if ('record' in origin) host.mount.noteName(origin.record, origin.reference);
  const { image } = 'record' in origin ? origin.record : origin;
  const argv = request.argv.length > 0 ? request.argv : [...(image?.entrypoint ?? []), ...(image?.cmd ?? [])];
  if (argv.length === 0)
    throw badInput('no-command', 'No command was given, and the image has none.', 'Name one after --.');
  const start = 'record' in origin && origin.record.parts.memory && !request.boot ? 'restore' : 'boot';
  if (request.argv.length === 0 && image?.startsEntrypoint)
    throw badInput('no-command', "No command was given, and the image's own is started anyway.", 'Name one after --.');
  await using machine = await startMachine(host, origin, start, request);

  // The guest turns a failed disk read into its own I/O error, which would hide the cause.
  const result = await machine
    .explainingDeath(() => execute(machine, argv))
    .catch(async (error: unknown) => {
      throw (error instanceof CommandNotStarted && (await machine.failure())) || error;
    });
  const failure = result.status === 0 ? undefined : await machine.failure();
  if (failure) throw failure;
  request.onStats?.({ start, phaseMs: { store, ...machine.startMs }, ...(await host.mount.call('stats')) });
  await machine[Symbol.asyncDispose]();
  const learner = new Learner(() => node.cache());
  const signal = eitherSignal(AbortSignal.timeout(MAX_LEARNING_MS), request.signal);
  for (const observation of observations) await learner.learn(observation, signal);
  return result;
}

/** `held` gains the disk of an image, or of a snapshot at another size or with extra drives. */
async function findStart(
  node: Node,
  source: string | { image: string },
  request: RunRequest,
  held: Cleanup,
): Promise<Origin> {
  const { diskBytes, signal, onProgress } = request;
  const drives = request.drives?.map(({ ref, path, readOnly = false }) => ({
    reference: parseReference(ref),
    path,
    readOnly,
  }));
  const built = async (from: StartDiskOrigin): Promise<Origin> => {
    const { record } = held.use(await obtainStartDisk(node, { from, diskBytes, drives }, { signal, onProgress }));
    return { record, reference: { id: record.id } };
  };
  if (typeof source !== 'string') return built(source);
  const origin = await findOrigin(node, source, signal);
  if ('record' in origin && origin.record.parts.memory && !request.boot) checkRestoredSize(origin.record, request);
  if (diskBytes === undefined && !drives?.length) return origin;
  if ('record' in origin) return built({ snapshot: origin.record });
  throw badInput(
    'bad-usage',
    'A disk that is read straight from a registry keeps its size, and has no extra drives.',
    'Name it with --image.',
  );
}

async function startMachine(
  host: Host,
  origin: Origin,
  start: RunStats['start'],
  request: RunRequest,
): Promise<Machine> {
  const { cpus, memoryBytes, internet = true } = request;
  const common = { network: { internet }, hostname: 'snapyard' };
  // A run writes neither to a repository that it was not asked to read, nor beside a single writer.
  const boot = { ...common, cpus, memoryBytes, makesBlank: 'record' in origin && !host.settings.singleWriter };
  if ('foreign' in origin) return host.boot({ ...boot, disk: origin, image: origin.image }, request);
  if (start === 'boot') return host.boot({ ...boot, disk: { snapshot: origin.record } }, request);
  return host.restore(origin.record, common, request).catch((error: unknown) => {
    if (!isKind(error, 'unavailable') || error.code !== 'incompatible-snapshot') throw error;
    throw unavailable(error.code, error.message, `${error.hint} For a boot, add --boot.`);
  });
}
