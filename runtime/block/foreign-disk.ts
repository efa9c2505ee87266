import type { PartReader } from '../../cache/index.js';
import { lazyPackage, logFailure, type Settings } from '../../core/index.js';
import type { Content } from './content.js';

/** A disk that no repository holds. The mount's process loads `opener`, a module that exports `openDisk`. */
export interface ForeignDisk {
  opener: string;
  /** Plain data, for `openDisk`. */
  argument: unknown;
}

interface ForeignDiskOpener {
  openDisk(
    argument: unknown,
    settings: Settings,
  ): Promise<PartReader & Partial<AsyncDisposable & Pick<Content, 'dataRanges'>>>;
}

export async function openForeignDisk({ opener, argument }: ForeignDisk, settings: Settings): Promise<Content> {
  const { openDisk } = lazyPackage<ForeignDiskOpener>(opener)();
  const reader = await openDisk(argument, settings);
  return {
    size: reader.size,
    read: (offset, length) => reader.read(offset, length),
    dataRanges: reader.dataRanges?.bind(reader),
    close: () => void reader[Symbol.asyncDispose]?.().then(undefined, logFailure('A foreign disk was not closed')),
  };
}
