import fc from 'fast-check';
import { describe, expect, it } from 'vitest';
import { place } from '../../cluster/placement.js';
import { Roster } from '../../cluster/scheduler/roster.js';
import { GiB } from '../../core/index.js';
import { IDENTITY, idleNode } from './idle-node.js';

const NEEDS = { snapshotId: 'wanted', memoryBytes: GiB, identity: IDENTITY };
const NOTHING = { sandboxes: [], cached: [] };

function candidate(id: string, usedGiB: number, { isCached = false, cpu = IDENTITY.cpu } = {}) {
  const { usage } = idleNode(id, 100 * GiB);
  const cached = new Set(isCached ? ['wanted'] : []);
  return { id, identity: { ...IDENTITY, cpu }, usage: { ...usage, memoryBytes: usedGiB * GiB }, cached };
}

describe('placement', () => {
  it('prefers a node with the snapshot, until it is much fuller than another', () => {
    const best = (usedGiB: number) =>
      place([candidate('cold', 0), candidate('warm', usedGiB, { isCached: true })], NEEDS, () => 0)[0];
    expect([best(20), best(30)]).toEqual(['warm', 'cold']);
  });

  it("prefers a node with more of an image's layers, and one with the image over those", () => {
    const holding = (id: string, ...cached: string[]) => ({ ...candidate(id, 0), cached: new Set(cached) });
    const nodes = [holding('none'), holding('base', 'os'), holding('sibling', 'os', 'deps'), holding('same', 'wanted')];
    expect(place(nodes, { ...NEEDS, layers: ['os', 'deps'] }, () => 0)).toEqual(['same', 'sibling', 'base', 'none']);
  });

  it('lets any VMM boot a snapshot, and only a like one restore it', () => {
    const nodes = [candidate('other', 0, { cpu: 'another' })];
    expect(place(nodes, NEEDS, () => 0)).toEqual([]);
    expect(place(nodes, { ...NEEDS, identity: undefined }, () => 0)).toEqual(['other']);
  });

  it('names only compatible nodes, and a full one only after all that have room', () => {
    const shape = fc.record({
      usedGiB: fc.integer({ min: 95, max: 100 }),
      isCached: fc.boolean(),
      cpu: fc.constantFrom(IDENTITY.cpu, 'another'),
    });
    fc.assert(
      fc.property(fc.array(shape), fc.infiniteStream(fc.double({ min: 0, max: 1, noNaN: true })), (shapes, draws) => {
        const ids = place(
          shapes.map((each, index) => candidate(`${index}`, each.usedGiB, each)),
          NEEDS,
          () => draws.next().value,
        );
        const compatible = shapes.filter(({ cpu }) => cpu === IDENTITY.cpu);
        const chosen = ids.map((id) => shapes[Number(id)]);
        expect(compatible).toEqual(expect.arrayContaining(chosen));
        const fullness = (some: typeof chosen) => some.map((each) => each?.usedGiB === 100);
        expect(fullness(chosen)).toEqual(fullness(compatible).sort().slice(0, 4));
      }),
      { seed: 8 },
    );
  });
});

describe("a scheduler's roster", () => {
  it('spreads a burst that comes between two heartbeats, and overfills no node', () => {
    const roster = new Roster(30_000, () => 0);
    for (const id of ['a', 'b', 'c']) roster.hear(idleNode(id, 4 * GiB), NOTHING);
    expect(
      Array.from({ length: 12 }, () => roster.place(NEEDS)[0])
        .sort()
        .join(''),
    ).toBe('aaaabbbbcccc');
  });

  it('sends a sibling after the first, though that node has not told of its layers yet', () => {
    const roster = new Roster(30_000, () => 0);
    const hearAll = () => ['a', 'b', 'c'].map((id) => roster.hear(idleNode(id, 100 * GiB), NOTHING));
    const chosen = Array.from({ length: 10 }, (_, at) => {
      hearAll();
      return roster.place({ ...NEEDS, snapshotId: `task-${at}`, layers: ['deps'] })[0];
    });
    expect(new Set(chosen).size).toBe(1);
  });

  it('gives a silent node no work, and stops vouching for the sandboxes of a dead one', () => {
    let nowMs = 0;
    const roster = new Roster(30_000, () => nowMs);
    roster.hear(idleNode('a', GiB), { sandboxes: ['one'], cached: [] });
    const seenAt = (ms: number) => {
      nowMs = ms;
      return [roster.statusOf('a')?.state, roster.place(NEEDS), roster.heldSandboxes(), roster.isComplete];
    };
    expect(seenAt(1000)).toEqual(['ready', ['a'], ['one'], false]);
    expect(seenAt(16_000)).toEqual(['silent', [], ['one'], false]);
    expect(seenAt(31_000)).toEqual(['dead', [], [], true]);
  });

  it('asks for holdings until it has them, and refuses a second node of the same id', () => {
    const [roster, node] = [new Roster(30_000), idleNode('a', GiB)];
    expect([undefined, NOTHING, undefined].map((holdings) => roster.hear(node, holdings))).toEqual([false, true, true]);
    expect(() => roster.hear({ ...node, url: 'http://127.0.0.1:1' }, NOTHING)).toThrow('is in use');
  });
});
