import { badInput, present, shortened } from '../core/index.js';
import {
  decodeDocument,
  encodeDocument,
  type RecordName,
  recordName,
  SANDBOX,
  type SandboxRecord,
} from '../formats/index.js';
import { type CellChange, tombstoneBytes } from './cells.js';
import { KnownCell } from './handshake/known-cell.js';
import { Permits } from './handshake/permits.js';
import { PREFIXES, parseSandboxKey, recordKey, sandboxKey } from './keys.js';
import type { Repository } from './repository.js';

/**
 * Gives a sandbox's next record, null to remove it, or `unchanged`; or it throws, to refuse. The write happens
 * only if the record is still the one it was shown. It may be called again, even with its own result.
 */
export type SandboxChange = (current: SandboxRecord | undefined) => SandboxRecord | null | 'unchanged';

function checkedSandboxKey(id: string): string {
  if (/^[a-z0-9][a-z0-9-]{0,63}$/.test(id)) return sandboxKey(id);
  throw badInput('bad-sandbox-id', `${JSON.stringify(shortened(id))} is not a sandbox id.`, 'Run snapyard sandbox ls.');
}

export async function readSandboxRecord(
  repository: Repository,
  id: string,
  signal?: AbortSignal,
): Promise<SandboxRecord | undefined> {
  return new SandboxCell(repository, id).read(signal);
}

export async function* listSandboxIds(repository: Repository, signal?: AbortSignal): AsyncGenerator<string> {
  for await (const { key, size } of repository.backend.list(PREFIXES.sandboxes, { signal })) {
    const id = parseSandboxKey(key);
    if (id !== undefined && size !== tombstoneBytes(key)) yield id;
  }
}

/** A record may gain a pin only through the handshake, so `newPins` lists those that it may gain. */
function sandboxCellChange(newPins: readonly RecordName[], change: SandboxChange): CellChange {
  return (value) => {
    const current = value ? decodeDocument(SANDBOX, value) : undefined;
    const allowed = new Set([...newPins, ...(current?.pins ?? [])].map(recordKey));
    const next = change(current);
    if (next === null || next === 'unchanged') return next;
    const stray = next.pins.find((pin) => !allowed.has(recordKey(pin)));
    if (stray) throw new Error(`A sandbox record would pin ${stray.id} without the handshake.`);
    return encodeDocument(SANDBOX, { ...next, pins: next.pins.map(recordName) });
  };
}

/** One sandbox's record, for the node that writes it. */
export class SandboxCell {
  readonly #cell: KnownCell;

  constructor(
    repository: Repository,
    readonly id: string,
    options?: { isNew: boolean },
  ) {
    this.#cell = new KnownCell(repository, checkedSandboxKey(id), options);
  }

  /** One whose first write `permits` have allowed for, if they can. */
  static unused(repository: Repository, permits: Permits): SandboxCell {
    return new SandboxCell(repository, present(parseSandboxKey(permits.takeKey())), { isNew: true });
  }

  async read(signal?: AbortSignal): Promise<SandboxRecord | undefined> {
    const value = await this.#cell.read(signal);
    return value ? decodeDocument(SANDBOX, value) : undefined;
  }

  prepare(permits: Permits, newPins: readonly RecordName[], signal?: AbortSignal): Promise<void> {
    return this.#cell.prepare(permits, newPins, signal);
  }

  change(
    newPins: readonly RecordName[],
    change: SandboxChange,
    permits?: Permits,
    signal?: AbortSignal,
  ): Promise<void> {
    return this.#cell.change(sandboxCellChange(newPins, change), newPins, permits, signal);
  }
}

export function sandboxPermits(repository: Repository, newId: () => string, signal: AbortSignal): Permits {
  return new Permits(repository, () => checkedSandboxKey(newId()), signal);
}

export function changeSandboxRecord(
  repository: Repository,
  id: string,
  newPins: readonly RecordName[],
  change: SandboxChange,
): Promise<void> {
  return new SandboxCell(repository, id).change(newPins, change);
}
