import { badInput, isKind, SnapyardError, toSnapyardError } from '../../core/index.js';
import { parseFileMode, type SnapshotRecord } from '../../formats/index.js';
import { checkPlatform, type MachineSize } from '../../runtime/index.js';
import type { Bases } from '../bases/bases.js';
import type { BuildContext } from '../context/build-context.js';
import type { Stage, Step } from '../recipe/recipe.js';
import { StageSettings } from '../recipe/stage-settings.js';
import { findSources } from './copy-items.js';
import type { HostOrigins } from './copy-origins.js';
import { DiskSteps, type StepInput } from './disk-steps.js';

/** A failure that belongs to one step. `step` counts from 1 within its stage, and the base is 0. */
export class StepError extends SnapyardError {
  constructor(
    readonly step: number,
    label: string | undefined,
    error: SnapyardError,
  ) {
    const { kind, code, message, hint, cause = error } = error;
    super(kind, code, label ? `${label}: ${message}` : message, hint, cause);
  }
}

export interface BuiltStage {
  settings: StageSettings;
  disk: SnapshotRecord;
  /** Once a step has skipped the cache, so do those after it. */
  force: boolean;
  hasRoomToRun: boolean;
  /** Whether the disk has the size that was asked for, and holds nothing of deleted files. */
  isFitted: boolean;
}

async function asStep<T>(step: number, label: string | undefined, work: () => Promise<T>): Promise<T> {
  try {
    return await work();
  } catch (thrown) {
    const error = toSnapyardError(thrown);
    throw isKind(error, 'interrupted') ? thrown : new StepError(step, label, error);
  }
}

function earlierStage<T>(stages: readonly T[], index: number): T {
  const stage = stages[index];
  if (stage) return stage;
  throw badInput('bad-stage', `There is no stage ${index} before this one.`, 'Put a stage before those that use it.');
}

/** Finds what can be found wrong without doing any step. Gives the last stage's settings. */
export async function checkStages(
  stages: readonly Stage[],
  bases: Bases,
  origins: HostOrigins,
): Promise<StageSettings> {
  const checked: StageSettings[] = [];
  for (const { base, label, steps } of stages) {
    const settings = await asStep(
      0,
      label,
      async (): Promise<StageSettings> =>
        base.kind === 'stage' ? earlierStage(checked, base.index).copy() : new StageSettings(await bases.open(base)),
    );
    for (const [index, step] of steps.entries()) {
      await asStep(index + 1, step.label, async () => {
        settings.apply(step);
        if (step.kind === 'run') checkPlatform(settings.image);
        if (step.kind !== 'copy') return;
        if (step.mode) parseFileMode(step.mode);
        if (step.from.kind === 'stage') return void earlierStage(checked, step.from.index);
        const tree = await origins.open(step.from);
        for (const source of step.sources)
          if (source.kind === 'path') findSources(tree, source.path, step.keepsParents);
      });
    }
    checked.push(settings);
  }
  return earlierStage(checked, stages.length - 1);
}

/** Builds the stages in order, and gives the last. */
export async function runStages(
  stages: readonly Stage[],
  parts: { context: BuildContext; bases: Bases; origins: HostOrigins; size: MachineSize },
): Promise<BuiltStage> {
  const { context, bases, origins, size } = parts;
  const { sizing, work } = context;
  await using diskSteps = new DiskSteps(context, origins, size);
  const built: BuiltStage[] = [];
  const announce = (step: number, text: string | undefined): Required<Pick<StepInput, 'onCached' | 'onLine'>> => {
    work.signal?.throwIfAborted();
    if (text) work.onLog?.({ kind: 'step', text, step });
    return {
      onCached: () => text && work.onLog?.({ kind: 'cached', text: 'cached', step }),
      onLine: (line) => work.onLog?.({ kind: 'output', text: line, step }),
    };
  };

  for (const { base, label, steps } of stages) {
    let stage = await asStep(0, label, async (): Promise<BuiltStage> => {
      const { onCached } = announce(0, label);
      if (base.kind === 'stage') {
        const earlier = earlierStage(built, base.index);
        return { ...earlier, settings: earlier.settings.copy() };
      }
      const { image, labels, disk } = await bases.open(base);
      const isFitted = sizing.freeBytes === undefined && (base.kind !== 'template' || sizing.sizeBytes === undefined);
      return {
        settings: new StageSettings({ image, labels }),
        disk: await disk(onCached),
        force: false,
        hasRoomToRun: false,
        isFitted,
      };
    });
    for (const [index, step] of steps.entries()) {
      const before = { ...stage, force: stage.force || step.force === true };
      stage = await asStep(index + 1, step.label, () =>
        runStep(before, step, announce(index + 1, step.isQuiet ? undefined : step.label)),
      );
    }
    built.push(stage);
  }
  const last = earlierStage(built, stages.length - 1);
  return last.isFitted ? last : { ...last, disk: await diskSteps.refit(last), isFitted: true };

  async function runStep(stage: BuiltStage, step: Step, reports: Partial<StepInput>): Promise<BuiltStage> {
    stage.settings.apply(step);
    const input = { ...stage, ...reports };
    if (step.kind === 'run') {
      const hasRoom = stage.hasRoomToRun || (sizing.sizeBytes !== undefined && stage.isFitted);
      const disk = hasRoom ? stage.disk : await diskSteps.refit(stage, { forRunning: true });
      return { ...stage, disk: await diskSteps.run({ ...input, disk }, step), hasRoomToRun: true, isFitted: false };
    }
    if (step.kind === 'copy') {
      const from = step.from.kind === 'stage' ? earlierStage(built, step.from.index) : undefined;
      return { ...stage, disk: await diskSteps.copy(input, step, from), isFitted: true };
    }
    if (step.kind === 'workdir') return { ...stage, disk: await diskSteps.makeWorkingDir(input) };
    if (step.kind === 'user' && step.creates) return { ...stage, disk: await diskSteps.addAccount(input, step.user) };
    return stage;
  }
}
