import fc from 'fast-check';
import { describe, expect, it } from 'vitest';
import { simulateBurst } from '../../bench/p2p-simulation.js';
import { Pace } from '../../core/index.js';
import { Announcer } from '../../p2p/announcer.js';
import { Avoidance } from '../../p2p/avoidance.js';
import { ClusterKey } from '../../p2p/cluster-key.js';
import { Holders } from '../../p2p/holders.js';
import { ownerOf, peerAt, rangeUnit, rankPeers } from '../../p2p/peer-choice.js';
import { joinFrames, splitFrames } from '../../p2p/protocol.js';

const peersOf = (count: number) => Array.from({ length: count }, (_, at) => peerAt(`node${at}:1`));

function manualClock() {
  const clock = { ms: 0, nowMs: () => clock.ms };
  return clock;
}

describe('peer choice', () => {
  it('ranks alike in any order, and keeps the order of the others when one leaves', () => {
    const property = fc.property(fc.integer({ min: 2, max: 40 }), fc.string(), fc.nat(), (count, pack, pick) => {
      const [peers, unit] = [peersOf(count), rangeUnit(pack, 0)];
      const ranked = rankPeers(peers, unit, count);
      expect(new Set(ranked).size).toBe(count);
      expect(rankPeers(peers.toReversed(), unit, 3)).toEqual(ranked.slice(0, 3));
      const stays = (peer: unknown) => peer !== peers[pick % count];
      expect(rankPeers(peers.filter(stays), unit, count)).toEqual(ranked.filter(stays));
    });
    fc.assert(property, { seed: 1, numRuns: 50 });
  });

  it('has the store send a template once to 1,000 simulated nodes, and spreads the rest', () => {
    const { fromStore, busiestPeer } = simulateBurst({ nodeCount: 1000, unitCount: 32, deadShare: 0.05 });
    expect(fromStore).toBe(1);
    expect(busiestPeer).toBeLessThan(10);
    expect(simulateBurst({ nodeCount: 200, unitCount: 32, unknownShare: 0.1 }).fromStore).toBeLessThan(1.5);
  });
});

describe('avoidance', () => {
  it('doubles its pause with each fault, and forgets after a success', () => {
    const clock = manualClock();
    const avoidance = new Avoidance(clock);
    const pauseAfterFault = () => {
      const startMs = clock.ms;
      for (const _ of [1, 2]) avoidance.noteFault('a', 'failed');
      while (!avoidance.usable()('a')) clock.ms += 1000;
      return clock.ms - startMs;
    };
    expect([1, 2, 3].map(pauseAfterFault)).toEqual([10_000, 20_000, 40_000]);
    avoidance.noteSuccess('a');
    expect(pauseAfterFault()).toBe(10_000);
  });

  it('leaves all peers alone for a while when two in a row are silent', () => {
    const clock = manualClock();
    const avoidance = new Avoidance(clock);
    avoidance.noteFault('a', 'silent');
    expect(avoidance.usable()('c')).toBe(true);
    avoidance.noteFault('b', 'silent');
    expect(avoidance.usable()('c')).toBe(false);
    clock.ms += 10_000;
    expect(avoidance.usable()('c')).toBe(true);
  });
});

describe('uploads', () => {
  it('keep to the rate, however they are split', () => {
    const sends = fc.array(fc.record({ bytes: fc.nat(5000), afterMs: fc.nat(300) }));
    const property = fc.property(sends, (all) => {
      const clock = manualClock();
      const limit = new Pace(1000, clock);
      let total = 0;
      for (const { bytes, afterMs } of all) {
        clock.ms += afterMs;
        total += bytes;
        expect(total).toBeLessThanOrEqual(clock.ms + limit.book(bytes) + 100);
      }
    });
    fc.assert(property, { seed: 1 });
  });
});

describe('announcements', () => {
  it('go to the owner alone, only when they change, and again after a failure', async () => {
    const peers = peersOf(5);
    const unit = Array.from({ length: 9 }, (_, at) => rangeUnit(`${at}`, 0)).find(
      (each) => ownerOf(peers, each) !== peers[0],
    )!;
    const holders = new Holders();
    const sent: string[] = [];
    const send = async (address: string, message: Parameters<Holders['note']>[0]) => {
      if (sent.push(address) === 1) throw new Error('lost');
      holders.note(message);
    };
    const announcer = new Announcer(peers[0]!.address, send, manualClock());
    for (const _ of [1, 2, 3]) await announcer.announce(new Map([[unit, 0x8000_0001]]), peers);
    expect(sent).toEqual([1, 2].map(() => ownerOf(peers, unit)!.address));
    expect([holders.of(unit, 1 << 31), holders.of(unit, 2)]).toEqual([[peers[0]!.address], []]);
    await announcer.announce(new Map(), peers);
    expect(holders.of(unit, 1)).toEqual([]);
  });
});

describe('messages', () => {
  const bytes = fc.uint8Array({ minLength: 1 }).map((array) => Buffer.from(array));

  it('open only unchanged, with the same secret and purpose', () => {
    expect(() => new ClusterKey({ p2pSecret: 'short' })).toThrow('at least 16 characters');
    const [key, other] = ['the first of two secrets', 'the second of two secrets'].map(
      (p2pSecret) => new ClusterKey({ p2pSecret }),
    );
    const property = fc.property(bytes, fc.nat(), (plain, place) => {
      const encrypted = key!.encrypt('a', plain);
      expect(key!.decrypt('a', encrypted)).toEqual(plain);
      expect([
        other!.decrypt('a', encrypted),
        key!.decrypt('b', encrypted),
        key!.decrypt('a', encrypted.subarray(0, place % encrypted.length)),
      ]).toEqual([undefined, undefined, undefined]);
      encrypted[place % encrypted.length]! ^= 1;
      expect(key!.decrypt('a', encrypted)).toBeUndefined();
    });
    fc.assert(property, { seed: 1 });
  });

  it('carry frames and gaps, and are refused when cut', () => {
    const property = fc.property(fc.array(fc.option(bytes, { nil: undefined }), { minLength: 1 }), (frames) => {
      const joined = joinFrames(frames);
      expect(splitFrames(joined, frames.length)).toEqual(frames);
      expect(() => splitFrames(joined.subarray(0, -1), frames.length)).toThrow(/reply/);
    });
    fc.assert(property, { seed: 1 });
  });
});
