import { MiB } from '../../../core/index.js';
import type { RecordName } from '../../../formats/index.js';
import { storedRecord, walkPart } from '../audit.js';
import { type Disk, PAGE_KINDS } from '../pages.js';
import type { Dice } from '../scheduler.js';
import type { Store } from '../store.js';

export const GUEST_SIZE = { cpus: 1, memoryBytes: 128 * MiB };

/** All that a guest holds at one moment. The first page of its disk, and its VMM's state, are its stamp. */
export interface GuestState {
  stamp: number;
  parent?: GuestState;
  disk: Disk;
  /** The pages that it uses. */
  memory: Disk;
}

/** Whether `state` has all the writes that led to `earlier`. */
export function follows(state: GuestState | undefined, earlier: GuestState | undefined): boolean {
  return state === earlier || (state !== undefined && follows(state.parent, earlier));
}

/** Every state that any guest has been in, by stamp. */
export class GuestStates extends Map<number, GuestState> {
  readonly blank: GuestState = { stamp: PAGE_KINDS + 1, disk: [], memory: [1, 2] };

  /** The state after one write, or without a parent a template's. A start of a disk has other memory. */
  add(dice: Dice, parent?: GuestState, oldMemory = parent?.memory) {
    const stamp = PAGE_KINDS + 2 + this.size;
    const kind = () => dice.below(PAGE_KINDS + 1);
    const change = (old?: number) => (old === undefined || dice.chance(0.4) ? kind() : old);
    const disk = [stamp, change(parent?.disk[1]), change(parent?.disk[2])];
    const memory = [0, 1].map((page) => change(oldMemory?.[page]));
    const state = { stamp, parent, disk, memory };
    this.set(stamp, state);
    return state;
  }

  /** The state that a stored snapshot holds. Undefined unless every byte of it is right. */
  storedIn(store: Store, name: RecordName) {
    const parts = storedRecord(store, name)?.parts ?? {};
    const read = (part: string) => {
      const pages: Disk = [];
      return parts[part] && !walkPart(store, parts[part], pages) ? pages : [-1];
    };
    const holds = (pages: Disk, wanted: Disk) =>
      pages.length <= wanted.length && wanted.every((kind, page) => kind === (pages[page] ?? 0));
    const disk = read('disk');
    const state = this.get(disk[0]);
    if (!state || !holds(disk, state.disk)) return undefined;
    return !parts.memory || (holds(read('memory'), state.memory) && holds(read('state'), [state.stamp]))
      ? state
      : undefined;
  }
}
