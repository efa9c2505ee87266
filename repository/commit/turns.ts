// A daemon commits on the thread that answers its API, so long work gives way every millisecond or so.
import { setImmediate as nextTurn } from 'node:timers/promises';
import { MiB } from '../../core/index.js';

export const PAGES_PER_TURN = 256;
const BYTES_PER_TURN = MiB;

export async function joinInTurns(pieces: readonly Buffer[]): Promise<Buffer> {
  const joined = Buffer.allocUnsafe(pieces.reduce((sum, { length }) => sum + length, 0));
  let [filled, turnStart] = [0, 0];
  for (const piece of pieces) {
    if (filled - turnStart >= BYTES_PER_TURN) {
      await nextTurn();
      turnStart = filled;
    }
    filled += piece.copy(joined, filled);
  }
  return joined;
}
