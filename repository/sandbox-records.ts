import { badInput, shortened } from '../core/index.js';
import {
  decodeDocument,
  encodeDocument,
  type RecordName,
  recordName,
  SANDBOX,
  type SandboxRecord,
} from '../formats/index.js';
import { type CellChange, changeCell, readCell, tombstoneBytes } from './cells.js';
import { withHandshake } from './handshake/writer.js';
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
  const { value } = await readCell(repository, checkedSandboxKey(id), signal);
  return value ? decodeDocument(SANDBOX, value) : undefined;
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

export function changeSandboxRecord(
  repository: Repository,
  id: string,
  newPins: readonly RecordName[],
  change: SandboxChange,
  signal?: AbortSignal,
): Promise<void> {
  const key = checkedSandboxKey(id);
  const cellChange = sandboxCellChange(newPins, change);
  if (newPins.length === 0)
    return repository.create(signal).then(() => changeCell(repository, key, cellChange, signal));
  return withHandshake(repository, newPins, signal, async ({ marker }) => {
    await marker.win(newPins, [key]);
    await marker.publish(key, cellChange);
  });
}
