/** Verified, lazy access to the bytes of one part. */
export interface PartReader {
  readonly size: number;
  /** Cut short at the part's end. A read that fails throws; it never gives zeros. */
  read(offset: number, length: number, signal?: AbortSignal): Promise<Buffer>;
}
