// Between the API's words for a sandbox and the orchestrator's.
import type { z } from 'zod';
import type { ListedSandbox, Metric, NewSandbox, SandboxDetail, SandboxQuery } from '../../client/index.js';
import { badInput, formatReference, isoTime, MiB, parseReference } from '../../core/index.js';
import {
  type CreateOptions,
  expiryOf,
  type MetricSample,
  type Orchestrator,
  type SandboxInfo,
} from '../../runtime/index.js';
import { type Page, pageOfOrdered } from '../routes/paging.js';
import { ENVD_VERSION } from '../traffic/envd/envd.js';
import type { SandboxAccess } from '../traffic/sandbox-source.js';

export function millisecondsOf(seconds: number | undefined): number | undefined {
  return seconds === undefined ? undefined : seconds * 1000;
}

export function createOptionsOf(request: z.output<typeof NewSandbox>, image?: string): Omit<CreateOptions, 'template'> {
  const { autoPause = true, autoPauseMemory = true, network: { allowOut, denyOut, ...ingress } = {} } = request;
  const onTimeout = !autoPause ? 'remove' : autoPauseMemory ? 'pause' : 'pause-disk';
  const autoResume = request.autoResume?.enabled;
  if (autoResume && onTimeout === 'pause-disk') {
    throw badInput('bad-lifecycle', 'autoResume needs a pause that keeps memory.', 'Leave out autoPauseMemory.');
  }
  return {
    cpus: request.cpuCount || undefined,
    memoryBytes: request.memoryMB ? request.memoryMB * MiB : undefined,
    ttlMs: millisecondsOf(request.timeout),
    memory: request.memory,
    onTimeout,
    autoResume,
    onLoss: request.onLoss,
    pausedTtlMs: millisecondsOf(request.pausedRetentionSeconds),
    metadata: request.metadata,
    env: request.envVars,
    limits: request.limits,
    network: { internet: request.allow_internet_access, allowOut, denyOut },
    extras: {
      ...(image !== undefined && { image }),
      ...(request.secure === false && { isEnvdOpen: true }),
      ...(ingress.allowPublicTraffic === false && { hasPrivatePorts: true }),
      ...(ingress.maskRequestHost && { maskRequestHost: ingress.maskRequestHost }),
    },
  };
}

export function accessOf({ state, tokens, extras }: SandboxInfo): SandboxAccess {
  return {
    isRunning: state === 'running',
    accessToken: extras.isEnvdOpen ? undefined : tokens.access,
    trafficToken: extras.hasPrivatePorts ? tokens.traffic : undefined,
    maskRequestHost: typeof extras.maskRequestHost === 'string' ? extras.maskRequestHost : undefined,
  };
}

export function listedSandboxOf(info: SandboxInfo): ListedSandbox {
  const { state, metadata, forkedFrom, revision, checkpoint, loss } = info;
  const [reference, expiresMs] = [parseReference(info.template), expiryOf(info)];
  const alias = 'name' in reference ? reference.name : undefined;
  return {
    sandboxID: info.id,
    templateID: alias ?? info.templateId,
    alias,
    clientID: info.node ?? '',
    state,
    startedAt: isoTime(info.startedMs),
    endAt: isoTime(info.endMs),
    cpuCount: info.cpus,
    memoryMB: Math.ceil(info.memoryBytes / MiB),
    diskSizeMB: Math.ceil(info.diskBytes / MiB),
    envdVersion: ENVD_VERSION,
    metadata,
    pausedRetentionSeconds: info.pausedTtlMs === undefined ? null : info.pausedTtlMs / 1000,
    expiresAt: expiresMs === undefined ? null : isoTime(expiresMs),
    createdAt: isoTime(info.createdMs),
    template: formatReference(reference),
    buildID: info.templateId,
    image: typeof info.extras.image === 'string' ? info.extras.image : undefined,
    forkedFrom,
    revision,
    checkpoint,
    loss: loss && { at: isoTime(loss.atMs), reason: loss.reason },
  };
}

export function pageOfOwn(
  sandboxes: Orchestrator,
  query: z.output<typeof SandboxQuery>,
  except: readonly string[] = [],
): Page<ListedSandbox> {
  const left = new Set(except);
  function* listed(): Generator<ListedSandbox> {
    for (const info of sandboxes.listByStart(query.order)) if (!left.has(info.id)) yield listedSandboxOf(info);
  }
  return pageOfOrdered(listed(), query);
}

export function sandboxDetailOf(info: SandboxInfo, domain: string, showsTokens: boolean): SandboxDetail {
  const { accessToken, trafficToken, maskRequestHost } = accessOf(info);
  const { internet, allowOut, denyOut } = info.network;
  return {
    ...listedSandboxOf(info),
    domain,
    ...(showsTokens && { envdAccessToken: accessToken, trafficAccessToken: trafficToken }),
    allowInternetAccess: internet,
    network: {
      allowOut: allowOut && [...allowOut],
      denyOut: denyOut && [...denyOut],
      allowPublicTraffic: trafficToken === undefined,
      maskRequestHost,
    },
    limits: info.limits,
    lifecycle: {
      onTimeout: info.onTimeout === 'remove' ? 'kill' : 'pause',
      autoResume: info.autoResume,
      onLoss: info.onLoss,
    },
  };
}

export function metricOf(sample: MetricSample): Metric {
  return {
    timestamp: isoTime(sample.atMs),
    timestampUnix: Math.floor(sample.atMs / 1000),
    cpuCount: sample.cpuCount,
    cpuUsedPct: sample.cpuUsedPercent,
    memUsed: sample.memoryUsed,
    memTotal: sample.memoryTotal,
    memCache: sample.memoryCache,
    diskUsed: sample.diskUsed,
    diskTotal: sample.diskTotal,
  };
}
