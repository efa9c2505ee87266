import { randomUUID } from 'node:crypto';
import { LRUCache } from 'lru-cache';
import type { BuildRequest } from '../../builder/index.js';
import {
  causeAndHint,
  conflict,
  errorFromData,
  MiB,
  notFound,
  type Reference,
  type RefName,
  sharedWork,
  unavailable,
} from '../../core/index.js';
import type { Job, Jobs } from '../jobs/jobs.js';
import type { LogLine } from '../jobs/work.js';
import { referenceOfTemplate } from '../routes/names.js';
import type { BuildStatus, LogEntry } from '../routes/template-routes.js';
import type { Plan } from './recipe.js';

const REMEMBERED_BUILDS = 256;
/** For their logs together. */
const REMEMBERED_BYTES = 64 * MiB;
/** About what an entry or a build takes in memory, besides its text. */
const OBJECT_BYTES = 200;

const STATUS_OF_STATE: Record<Job['state'], BuildStatus['status']> = {
  waiting: 'waiting',
  running: 'building',
  done: 'ready',
  failed: 'error',
  cancelled: 'error',
};

type Order = Pick<BuildRequest, 'name' | 'cpus' | 'memoryBytes' | 'freeDiskBytes'> & { moreNames: RefName[] };

interface Build {
  order: Order;
  log: LogEntry[];
  job?: Job;
  addedSteps: number;
}

/** Builds as E2B has them: announced, then given their steps, then polled. A build's id is also its job's. */
export class Builds {
  readonly #idle = new LRUCache<string, Build>({
    max: REMEMBERED_BUILDS,
    maxSize: REMEMBERED_BYTES,
    sizeCalculation: bytesOf,
  });
  readonly #active = new Map<string, Build>();
  readonly #startDisks = new Map<string, Promise<void>>();

  constructor(private readonly jobs: Jobs) {}

  register(order: Order): string {
    const id = randomUUID();
    this.#idle.set(id, { order, log: [], addedSteps: 0 });
    return id;
  }

  start(templateId: string, id: string, { addedSteps, ...plan }: Plan): void {
    const build = this.#get(templateId, id);
    if (build.job) throw conflict('build-started', `The build ${id} has been started already.`, 'Ask for its status.');
    const { moreNames, ...order } = build.order;
    const note = (entry: Omit<LogEntry, 'timestamp'>): void =>
      void build.log.push({ timestamp: new Date().toISOString(), ...entry });
    const onLog = ({ level, message, step }: LogLine): void => note({ level, message, step: stepName(build, step) });
    build.addedSteps = addedSteps;
    build.job = this.jobs.start({ kind: 'build', request: { ...order, ...plan }, moreNames }, { id, onLog });
    if (build.job.state === 'waiting') note({ level: 'info', message: 'Waiting for other builds' });
    // It is measured when it comes back.
    this.#idle.delete(id);
    this.#active.set(id, build);
    void build.job.ended.then(() => {
      this.#active.delete(id);
      this.#idle.set(id, build);
    });
  }

  /** The job goes on when its callers leave, so that a create which timed out joins it when it is sent again. */
  buildStartDisk(request: BuildRequest): Promise<void> {
    return sharedWork(this.#startDisks, request.name.tag, async () => {
      const job = this.jobs.start({ kind: 'build', request, moreNames: [] });
      await job.ended;
      if (job.failure) throw errorFromData(job.failure);
      if (!job.result)
        throw unavailable('build-cancelled', "The build of the sandbox's disk was cancelled.", 'Try again.');
    });
  }

  status(templateID: string, buildID: string, offset: number, limit: number): BuildStatus {
    const build = this.#get(templateID, buildID);
    const { state = 'waiting', failure } = build.job ?? {};
    const logEntries = build.log.slice(offset, offset + limit);
    const reason = failure
      ? { message: causeAndHint(failure), step: stepName(build, failure.step) }
      : { message: 'The build was cancelled.' };
    const status = STATUS_OF_STATE[state];
    const outcome = status === 'error' ? { reason } : { snapshotID: snapshotIdOf(build) };
    return { templateID, buildID, status, logs: logEntries.map(({ message }) => message), logEntries, ...outcome };
  }

  /** As `referenceOfTemplate`, and it also knows the ids of recent builds. */
  referenceOf(template: string): Reference {
    const reference = referenceOfTemplate(template);
    return 'id' in reference ? { id: snapshotIdOf(this.#idle.get(reference.id)) ?? reference.id } : reference;
  }

  /** Undefined for a build that is not known here. */
  find(id: string): { snapshotId: string | undefined } | undefined {
    const build = this.#active.get(id) ?? this.#idle.peek(id);
    return build && { snapshotId: snapshotIdOf(build) };
  }

  awaitsSteps(templateId: string): boolean {
    return [...this.#idle.values()].some(({ order, job }) => !job && order.name.name === templateId);
  }

  #get(templateId: string, id: string): Build {
    const build = this.#active.get(id) ?? this.#idle.get(id);
    if (build?.order.name.name === templateId) return build;
    const hint = `A daemon knows at most its last ${REMEMBERED_BUILDS} builds, until it stops.`;
    throw notFound('build-not-found', `There is no build ${JSON.stringify(id)} of that template.`, hint);
  }
}

function bytesOf({ log }: Build): number {
  return log.reduce((sum, { message }) => sum + OBJECT_BYTES + 2 * message.length, OBJECT_BYTES);
}

function snapshotIdOf(build: Build | undefined): string | undefined {
  const result = build?.job?.result;
  return result && 'id' in result ? result.id : undefined;
}

/** The SDKs point their error at the caller's line for this step. */
function stepName({ addedSteps }: Build, step: number | undefined): string {
  if (step === undefined) return 'finalize';
  return step > addedSteps ? String(step - addedSteps) : 'base';
}
