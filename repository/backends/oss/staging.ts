import {
  damaged,
  forEachConcurrent,
  logFailure,
  MiB,
  memberOf,
  newNonce,
  textOf,
  tryParseJson,
  unavailable,
} from '../../../core/index.js';
import { checkVersion } from '../../../formats/index.js';
import type { StagedWrite } from '../backend.js';
import { TransientError } from '../retry.js';
import { PRIVATE_FOLDER } from './bucket.js';
import { listObjects } from './listing.js';
import { fetchObject } from './reads.js';
import { garbledReply } from './refusals.js';
import { type Sdk, s3, UploadGoneError } from './sdk.js';

const TICKET_FOLDER = `${PRIVATE_FOLDER}staged/`;
const TICKET = { noun: 'ticket of an unfinished upload', version: 1 };
const UPLOAD_PART_BYTES = 16 * MiB;
const CONCURRENT_UPLOAD_PARTS = 4;
const MAX_UPLOADS = 6;

interface Ticket {
  key: string;
  uploadId: string;
  partCount: number;
}

/**
 * Staged writes, as unfinished multipart uploads. MinIO cannot list the uploads under a prefix, so each
 * has a ticket: a small object, named by its token, that leads to it.
 */
export class Staging {
  constructor(private readonly sdk: Sdk) {}

  stage(key: string, bytes: Buffer, signal?: AbortSignal): Promise<StagedWrite> {
    return this.#untilNotAborted(key, () => this.#upload(key, bytes, signal), signal);
  }

  /** Sends a large object over several connections. A collector may abort it on the way. */
  async put(key: string, bytes: Buffer, signal?: AbortSignal): Promise<void> {
    const upload = async (): Promise<void> => {
      if (!(await this.complete(await this.#upload(key, bytes, signal), signal))) throw new UploadGoneError();
    };
    await this.#untilNotAborted(key, upload, signal);
  }

  async complete({ key, token }: StagedWrite, abortSignal?: AbortSignal): Promise<boolean> {
    const { bucket } = this.sdk;
    const ticket = await this.#readTicket(token, abortSignal);
    if (!ticket) return false;
    const upload = { ...this.#objectOf(key), UploadId: ticket.uploadId };
    let isVisible = true;
    try {
      await this.sdk.retrying(async (client) => {
        const listed = await client.send(new (s3().ListPartsCommand)(upload), { abortSignal });
        const Parts = (listed.Parts ?? []).map(({ ETag }, index) => ({ ETag, PartNumber: index + 1 }));
        // Some stores list no parts for an upload that is gone, and only completing it tells.
        if (Parts.length === 0) Parts.push({ ETag: '"gone"', PartNumber: ticket.partCount });
        else if (Parts.length !== ticket.partCount) throw garbledReply(bucket.address, 'a short list of parts');
        const command = new (s3().CompleteMultipartUploadCommand)({ ...upload, MultipartUpload: { Parts } });
        const { ETag } = await client.send(command, { abortSignal });
        if (!ETag) throw garbledReply(bucket.address, 'no ETag for a completed upload');
      }, abortSignal);
    } catch (error) {
      if (!(error instanceof UploadGoneError)) throw error;
      // It may be gone because an attempt whose reply was lost completed it.
      const object = await fetchObject(bucket, key, { range: { offset: 0, length: 1 }, signal: abortSignal });
      isVisible = object?.headers['x-amz-meta-staged'] === token;
    }
    await bucket.delete(TICKET_FOLDER + token, abortSignal);
    return isVisible;
  }

  async abort({ token }: Pick<StagedWrite, 'token'>, abortSignal?: AbortSignal): Promise<void> {
    const ticket = await this.#readTicket(token, abortSignal);
    if (!ticket) return;
    const command = new (s3().AbortMultipartUploadCommand)({
      ...this.#objectOf(ticket.key),
      UploadId: ticket.uploadId,
    });
    try {
      await this.sdk.retrying((client) => client.send(command, { abortSignal }), abortSignal);
    } catch (error) {
      if (!(error instanceof UploadGoneError)) throw error;
    }
    await this.sdk.bucket.delete(TICKET_FOLDER + token, abortSignal);
  }

  async *list(signal?: AbortSignal): AsyncIterable<StagedWrite> {
    for await (const { key, modifiedMs } of listObjects(this.sdk, TICKET_FOLDER, signal)) {
      const token = key.slice(TICKET_FOLDER.length);
      const ticket = await this.#readTicket(token, signal);
      if (ticket) yield { key: ticket.key, token, startedMs: modifiedMs };
    }
  }

  async #upload(key: string, bytes: Buffer, abortSignal?: AbortSignal): Promise<StagedWrite> {
    const { bucket } = this.sdk;
    const token = newNonce(bucket.world);
    const startedMs = bucket.world.nowMs();
    const uploadId = await this.sdk.retrying(async (client) => {
      const command = new (s3().CreateMultipartUploadCommand)({ ...this.#objectOf(key), Metadata: { staged: token } });
      const { UploadId } = await client.send(command, { abortSignal });
      if (!UploadId) throw garbledReply(bucket.address, 'no id for a new upload');
      return UploadId;
    }, abortSignal);
    const partCount = Math.max(1, Math.ceil(bytes.length / UPLOAD_PART_BYTES));
    const ticket = JSON.stringify({ version: TICKET.version, key, uploadId, partCount });
    await bucket.put(TICKET_FOLDER + token, Buffer.from(ticket), abortSignal);
    try {
      await forEachConcurrent(Array(partCount).keys(), CONCURRENT_UPLOAD_PARTS, (index) => {
        const Body = bytes.subarray(index * UPLOAD_PART_BYTES, (index + 1) * UPLOAD_PART_BYTES);
        const part = { ...this.#objectOf(key), UploadId: uploadId, PartNumber: index + 1, Body };
        return this.sdk.retrying(
          (client) => client.send(new (s3().UploadPartCommand)(part), { abortSignal }),
          abortSignal,
        );
      });
    } catch (error) {
      // What this cannot remove, prune will.
      await this.abort({ token }).catch(logFailure('An unfinished upload is left', 'debug'));
      throw error;
    }
    return { key, token, startedMs };
  }

  #untilNotAborted<T>(key: string, upload: () => Promise<T>, signal?: AbortSignal): Promise<T> {
    return this.sdk.bucket.retrier.run(async () => {
      try {
        return await upload();
      } catch (error) {
        if (!(error instanceof UploadGoneError)) throw error;
        const message = `The upload of ${key} to ${this.sdk.bucket.address.location} was aborted again and again.`;
        throw new TransientError(unavailable('s3-upload-aborted', message, 'Run prune less often.'), MAX_UPLOADS);
      }
    }, signal);
  }

  async #readTicket(token: string, signal?: AbortSignal): Promise<Ticket | undefined> {
    const object = await fetchObject(this.sdk.bucket, TICKET_FOLDER + token, { signal });
    if (!object) return undefined;
    const ticket = parseTicket(object.bytes);
    if (ticket) return ticket;
    const message = `${TICKET_FOLDER}${token} in ${this.sdk.bucket.address.location} cannot be read.`;
    throw damaged('s3-bad-ticket', message, 'Delete it while no prune runs.');
  }

  #objectOf(key: string): { Bucket: string; Key: string } {
    const { bucket, prefix } = this.sdk.bucket.address;
    return { Bucket: bucket, Key: prefix + key };
  }
}

function parseTicket(bytes: Buffer): Ticket | undefined {
  const fields = tryParseJson(bytes.toString());
  const [version, partCount] = [memberOf(fields, 'version'), memberOf(fields, 'partCount')];
  const [key, uploadId] = [textOf(fields, 'key'), textOf(fields, 'uploadId')];
  if (typeof version !== 'number') return undefined;
  checkVersion(TICKET, version);
  const isWhole = key !== undefined && uploadId !== undefined && typeof partCount === 'number';
  return isWhole ? { key, uploadId, partCount } : undefined;
}
