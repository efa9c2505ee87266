import { afterEach, describe, expect, it, vi } from 'vitest';
import { Measurement } from '../../server/status-page/measurement.js';
import { listedSandboxes, MAX_LISTED_SANDBOXES, type SandboxRow } from '../../server/status-page/report.js';
import { withoutSteps } from '../../server/status-page/template-tree.js';

describe('a costly measurement', () => {
  afterEach(() => vi.useRealTimers());

  it('is shared by its readers, and rests nineteen times as long as it took', async () => {
    vi.useFakeTimers();
    let runs = 0;
    const measurement = new Measurement(() => new Promise((resolve) => setTimeout(resolve, 500, ++runs)), 1000);
    await Promise.all([measurement.refresh(), measurement.refresh(), vi.advanceTimersByTimeAsync(500)]);
    await vi.advanceTimersByTimeAsync(9400);
    await measurement.refresh();
    expect([runs, measurement.value]).toEqual([1, 1]);
    await vi.advanceTimersByTimeAsync(100);
    await Promise.all([measurement.refresh(), vi.advanceTimersByTimeAsync(500)]);
    expect([runs, measurement.value]).toEqual([2, 2]);
  });

  it('keeps its last value through a failure, and does not hold a reader while it hangs', async () => {
    const measure = vi
      .fn()
      .mockResolvedValueOnce(7)
      .mockRejectedValueOnce(new Error('The store is down.'))
      .mockReturnValue(new Promise(() => {}));
    const measurement = new Measurement(measure, 0);
    await expect.poll(() => measurement.refresh().then(() => measure.mock.calls.length), { timeout: 30_000 }).toBe(3);
    expect(measurement).toMatchObject({ value: 7, problem: 'The store is down.' });
  });
});

describe('the template tree', () => {
  const node = (id: string, parent: string | null, isLastChild: boolean, name?: string) => {
    const ref = { id, parent, name: name!, tag: 'v', createdAt: '', taggedAt: '', pinned: false, size: 1, labels: {} };
    return { id, parent, isLastChild, depth: 0, createdAt: null, refs: name ? [ref] : [] };
  };

  it('leaves out unnamed steps, and keeps an unnamed snapshot where lines part', () => {
    const rows = withoutSteps([
      node('layer', null, true),
      node('a', 'layer', true, 'a'),
      node('pause', 'a', false),
      node('b', 'pause', true, 'b'),
      node('fork', 'a', true),
      node('c', 'fork', false, 'c'),
      node('d', 'fork', true, 'd'),
    ]);
    expect(rows.map(({ names, depth, isLastChild }) => [names.join(), depth, isLastChild])).toEqual([
      ['a:v', 0, true],
      ['b:v', 1, false],
      ['', 1, true],
      ['c:v', 2, false],
      ['d:v', 2, true],
    ]);
  });
});

describe('the list of sandboxes', () => {
  const row = (id: string, changes: Partial<SandboxRow>): SandboxRow => {
    const size = { cpus: 1, memoryBytes: 1 };
    return { id, state: 'running', revision: 1, node: 'a', template: 't', createdMs: 5, ...size, ...changes };
  };

  it('is bounded, puts the lost first, and shows one that changes hands once', () => {
    const many = Array.from({ length: 300 }, (_, index) => row(`paused-${index}`, { state: 'paused' }));
    const moved = [row('moved', { node: 'b', revision: 2 }), row('moved', { state: 'paused' })];
    const listed = listedSandboxes([...many, ...moved, row('lost', { state: 'lost', createdMs: 1 })]);
    expect(listed).toHaveLength(MAX_LISTED_SANDBOXES);
    expect(listed.slice(0, 3).map(({ id, node }) => `${id} ${node}`)).toEqual(['lost a', 'moved b', 'paused-0 a']);
  });
});
