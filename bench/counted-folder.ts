import type { CellValue, ListedObject, ReadOptions } from '../repository/index.js';
import { PosixBackend } from '../repository/index.js';

const KEYS_PER_REQUEST = 1000;

/** A folder that counts the requests and bytes that S3 would see for the same calls. */
export class CountedFolder extends PosixBackend {
  requests = 0;
  bytes = 0;

  #count(bytes: Buffer | undefined): void {
    this.requests++;
    this.bytes += bytes?.length ?? 0;
  }

  override async get(key: string, options?: ReadOptions): Promise<Buffer | undefined> {
    const bytes = await super.get(key, options);
    this.#count(bytes);
    return bytes;
  }

  override async getCell(key: string): Promise<CellValue | undefined> {
    const cell = await super.getCell(key);
    this.#count(cell?.bytes);
    return cell;
  }

  override put(...write: Parameters<PosixBackend['put']>): Promise<void> {
    this.#count(write[1]);
    return super.put(...write);
  }

  override create(...write: Parameters<PosixBackend['create']>): Promise<boolean> {
    this.#count(write[1]);
    return super.create(...write);
  }

  override replaceCell(...write: Parameters<PosixBackend['replaceCell']>): Promise<string | undefined> {
    this.#count(write[1]);
    return super.replaceCell(...write);
  }

  override delete(...call: Parameters<PosixBackend['delete']>): Promise<void> {
    this.requests += Math.ceil(call[0].length / KEYS_PER_REQUEST);
    return super.delete(...call);
  }

  override async *list(...call: Parameters<PosixBackend['list']>): AsyncGenerator<ListedObject> {
    let listed = 0;
    this.requests++;
    for await (const object of super.list(...call)) {
      if (++listed % KEYS_PER_REQUEST === 0) this.requests++;
      yield object;
    }
  }
}
