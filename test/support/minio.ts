// Real S3 servers on loopback, for tests and benchmarks.
import { spawn, spawnSync } from 'node:child_process';
import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { mkdtempSync, rmSync } from 'node:fs';
import { createServer } from 'node:net';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout as delay } from 'node:timers/promises';
import { Client } from 'minio';
import { Cleanup, findProgram } from '../../core/index.js';
import { canGetFromConda, getFromConda } from './conda.js';
import { has } from './requirements.js';

const REGION = 'us-east-1';
const BUCKET = 'snapshots';
const DOCKER_IMAGE = 'minio/minio:RELEASE.2025-04-22T22-12-26Z';
const START_TIMEOUT_MS = 120_000;

export interface S3Server extends AsyncDisposable {
  endpoint: string;
  region: string;
  /** Exists already. */
  bucket: string;
  credentials: { accessKeyId: string; secretAccessKey: string };
  /** A client that shares no code with ours. */
  client: Client;
  /** An `s3://` address that nothing has used. */
  newLocation(): string;
  /** The variables that lead snapyard to this server, directly or through a proxy. */
  environment(endpoint?: string): Record<string, string>;
}

interface Launch {
  program: string;
  args: string[];
  environment?: Record<string, string>;
  stopSignal?: NodeJS.Signals;
}

function isDockerRunning(): boolean {
  return spawnSync('docker', ['info'], { stdio: 'ignore', timeout: 20_000 }).status === 0;
}

/** For `describe.runIf`. */
export function hasMinio(): boolean {
  const canStart = findProgram('minio') !== undefined || canGetFromConda('minio') || isDockerRunning();
  return has('MinIO: the program minio, or micromamba, conda or Docker to fetch it', canStart);
}

export async function obtainMinio(): Promise<string | undefined> {
  return findProgram('minio') ?? (await getFromConda('minio', 'minio-server'));
}

export async function startMinio(): Promise<S3Server> {
  const program = await obtainMinio();
  return startServer(async (port, dataDir, { accessKeyId, secretAccessKey }) => {
    const environment = {
      MINIO_ROOT_USER: accessKeyId,
      MINIO_ROOT_PASSWORD: secretAccessKey,
      MINIO_SITE_REGION: REGION,
      MINIO_UPDATE: 'off',
      MINIO_BROWSER: 'off',
    };
    if (program !== undefined) {
      const places = ['--address', `127.0.0.1:${port}`, '--certs-dir', join(dataDir, 'certs'), join(dataDir, 'data')];
      return { program, args: ['server', '--quiet', ...places], environment };
    }
    const variables = Object.keys(environment).flatMap((name) => ['-e', name]);
    const args = ['run', '--rm', '-p', `127.0.0.1:${port}:9000`, ...variables, DOCKER_IMAGE, 'server', '/data'];
    return { program: 'docker', args, environment, stopSignal: 'SIGTERM' };
  });
}

/** Needs the program `weed`. */
export function startSeaweed(): Promise<S3Server> {
  return startServer(async (port, dataDir, { accessKeyId, secretAccessKey }) => {
    const args = ['server', '-s3', `-dir=${dataDir}`, '-ip=127.0.0.1', '-ip.bind=127.0.0.1', `-s3.port=${port}`];
    for (const name of ['master.port', 'volume.port', 'filer.port']) args.push(`-${name}=${await freePort()}`);
    for (const name of ['master', 'volume', 'filer', 's3']) args.push(`-${name}.port.grpc=${await freePort()}`);
    args.push('-master.volumeSizeLimitMB=64', '-volume.max=100', '-master.telemetry=false', '-s3.port.iceberg=0');
    return {
      program: 'weed',
      args,
      environment: { AWS_ACCESS_KEY_ID: accessKeyId, AWS_SECRET_ACCESS_KEY: secretAccessKey },
    };
  });
}

export function s3Environment(
  endpoint: string,
  region: string,
  { accessKeyId, secretAccessKey }: S3Server['credentials'],
): Record<string, string> {
  return {
    SNAPYARD_S3_ENDPOINT: endpoint,
    SNAPYARD_S3_REGION: region,
    AWS_ACCESS_KEY_ID: accessKeyId,
    AWS_SECRET_ACCESS_KEY: secretAccessKey,
    AWS_SESSION_TOKEN: '',
    AWS_PROFILE: '',
    AWS_EC2_METADATA_DISABLED: 'true',
  };
}

export async function freePort(): Promise<number> {
  const server = createServer().listen(0, '127.0.0.1');
  await once(server, 'listening');
  const address = server.address();
  await once(server.close(), 'close');
  if (address === null || typeof address === 'string') throw new Error('The listener has no port.');
  return address.port;
}

async function startServer(
  plan: (port: number, dataDir: string, credentials: S3Server['credentials']) => Promise<Launch>,
): Promise<S3Server> {
  await using cleanup = new Cleanup();
  const dataDir = mkdtempSync(join(tmpdir(), 'snapyard-s3-'));
  cleanup.defer(() => rmSync(dataDir, { recursive: true, force: true }));
  const port = await freePort();
  const credentials = { accessKeyId: 'snapyard-tests', secretAccessKey: randomBytes(16).toString('hex') };
  const { program, args, environment, stopSignal = 'SIGKILL' } = await plan(port, dataDir, credentials);

  const child = spawn(program, args, { env: { ...process.env, ...environment }, stdio: ['ignore', 'ignore', 'pipe'] });
  let complaints = '';
  child.stderr.on('data', (chunk) => {
    complaints = `${complaints}${chunk}`.slice(-2000);
  });
  const closed = once(child, 'close');
  const stop = (): void => void child.kill(stopSignal);
  process.once('exit', stop);
  cleanup.defer(async () => {
    process.off('exit', stop);
    stop();
    await closed;
  });

  const { accessKeyId: accessKey, secretAccessKey: secretKey } = credentials;
  const client = new Client({ endPoint: '127.0.0.1', port, useSSL: false, region: REGION, accessKey, secretKey });
  for (const startedMs = Date.now(); ; await delay(50)) {
    try {
      if (!(await client.bucketExists(BUCKET))) await client.makeBucket(BUCKET, REGION);
      break;
    } catch (cause) {
      if (child.exitCode === null && Date.now() - startedMs < START_TIMEOUT_MS) continue;
      throw new Error(`${program} did not start: ${complaints}`, { cause });
    }
  }

  const ownEndpoint = `http://127.0.0.1:${port}`;
  const owned = cleanup.move();
  return {
    endpoint: ownEndpoint,
    region: REGION,
    bucket: BUCKET,
    credentials,
    client,
    newLocation: () => `s3://${BUCKET}/${randomBytes(6).toString('hex')}`,
    environment: (endpoint = ownEndpoint) => s3Environment(endpoint, REGION, credentials),
    [Symbol.asyncDispose]: () => owned[Symbol.asyncDispose](),
  };
}
