// What the oss backend's own read path saves over the SDK, and what a copy sends.
import { join } from 'node:path';
import { GetObjectCommand, S3Client } from '@aws-sdk/client-s3';
import { KiB, loadSettings, MiB } from '../../core/index.js';
import { silenceSdkVersionWarning } from '../../repository/backends/oss/credentials.js';
import { OssBackend } from '../../repository/backends/oss/oss-backend.js';
import { FaultProxy } from '../../test/support/fault-proxy.js';
import { type S3Server, startMinio } from '../../test/support/minio.js';
import { type BenchContext, inTurns, median, runSnapyard } from '../measure.js';

const [RUNS, READS] = [5, 500];
const READ_BYTES = 32 * KiB;

export async function run(context: BenchContext): Promise<void> {
  await using server = await startMinio();
  await measureReads(server, context);
  await measureCopy(server, context);
}

async function cpuMsPerCall(call: () => Promise<unknown>): Promise<number> {
  const before = process.cpuUsage();
  for (let count = 0; count < READS; count++) await call();
  const { user, system } = process.cpuUsage(before);
  return (user + system) / 1000 / READS;
}

async function measureReads(server: S3Server, { scratchDir, report }: BenchContext): Promise<void> {
  const { bucket, endpoint, region, credentials } = server;
  const settings = loadSettings({}, { ...server.environment(), SNAPYARD_HOME: scratchDir });
  await using backend = new OssBackend(`s3://${bucket}`, settings, { credentials: async () => credentials });
  await backend.put('object', Buffer.alloc(MiB));

  silenceSdkVersionWarning();
  const options = { endpoint, region, credentials: { ...credentials }, forcePathStyle: true };
  const client = new S3Client({ ...options, responseChecksumValidation: 'WHEN_REQUIRED' });
  const input = { Bucket: bucket, Key: 'object', Range: `bytes=0-${READ_BYTES - 1}` };
  const [ours, theirs] = await inTurns(RUNS, [
    () => cpuMsPerCall(() => backend.get('object', { range: { offset: 0, length: READ_BYTES } })),
    () => cpuMsPerCall(async () => (await client.send(new GetObjectCommand(input))).Body?.transformToByteArray()),
  ]);
  client.destroy();
  const peer = { name: 'AWS SDK', value: median(theirs) };
  report({ measure: 'CPU for a 32 KiB ranged GET', unit: 'ms', ours: median(ours), peer });
}

async function measureCopy(server: S3Server, { corpusDir, scratchDir, report }: BenchContext): Promise<void> {
  await using proxy = await FaultProxy.start(server.endpoint);
  const target = server.newLocation();
  for (const [name, held] of [
    ['python', 'nothing'],
    ['numpy', 'python'],
  ] as const) {
    const importing = ['import', '--json', '--name', name, '--disk-file', join(corpusDir, `${name}.ext4`)];
    const { addedBytes } = JSON.parse((await runSnapyard(scratchDir, importing)).stdout);
    proxy.resetCounts();
    await runSnapyard(scratchDir, ['copy', name, '--to', target], server.environment(proxy.endpoint));
    report({
      measure: `Sent by a copy of ${name} to a bucket that holds ${held}`,
      unit: 'MiB',
      ours: proxy.requestBytes / MiB,
      peer: { name: 'added by its import', value: addedBytes / MiB },
    });
  }
}
