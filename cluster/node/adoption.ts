import { LRUCache } from 'lru-cache';
import { errorCode, log, logFailure } from '../../core/index.js';
import { readMember } from '../../repository/index.js';
import type { Orchestrator } from '../../runtime/index.js';
import { type Link, type Member, orNothing } from '../link.js';
import { NODE_CALLS, SCHEDULER_CALLS } from '../protocol.js';

/** Long enough for one verdict to serve a dead node's sandboxes in a row. */
const VERDICT_LIFE_MS = 1000;

type Verdict = 'owner-dead' | 'owner-alive' | 'owner-foreign';

/** Takes over sandboxes. That ends running VMs if it is wrong, so one scheduler's word is not enough. */
export class Adoption {
  readonly #verdicts = new LRUCache<string, Verdict>({
    max: 64,
    ttl: VERDICT_LIFE_MS,
    fetchMethod: (owner) => this.#judge(owner),
  });

  constructor(
    private readonly node: Orchestrator,
    private readonly link: Link,
    private readonly schedulers: readonly Member[],
  ) {}

  async adopt(id: string, from: string | null): Promise<'adopted' | 'moved-on' | 'owner-alive' | 'owner-foreign'> {
    const verdict = from === null ? 'owner-dead' : await this.#verdicts.forceFetch(from);
    if (verdict !== 'owner-dead') return verdict;
    try {
      const before = await this.node.get(id);
      if (before.node !== from) return 'moved-on';
      const after = await this.node.adopt(id, { from });
      if (before.state !== 'running') return 'adopted';
      log.warn(
        `Sandbox ${id} ${after.state === 'lost' ? 'is lost' : 'goes back to its last commit'}: ${from} is dead.`,
      );
      const ttlMs = before.endMs - Date.now();
      if (after.state === 'paused' && ttlMs > 0) {
        await this.node.resume(id, { ttlMs }).catch(logFailure(`Sandbox ${id} stays paused`));
      }
      return 'adopted';
    } catch (error) {
      if (['sandbox-elsewhere', 'sandbox-not-found'].includes(errorCode(error) ?? '')) return 'moved-on';
      throw error;
    }
  }

  async #judge(owner: string): Promise<Verdict> {
    const { link } = this;
    const member = await readMember(this.node.repository, owner);
    if (member?.clusterId !== link.secret.clusterId) return 'owner-foreign';
    if (await link.call({ id: owner, url: member.url }, NODE_CALLS.ping, {}).catch(orNothing)) return 'owner-alive';
    const asked = this.schedulers.map((scheduler) => link.call(scheduler, SCHEDULER_CALLS.nodes, { only: owner }));
    const views = (await Promise.all(asked.map((view) => view.catch(orNothing)))).flatMap((view) => view ?? []);
    const isHeard = views.some(({ nodes }) => nodes.some(({ state }) => state !== 'dead'));
    return !isHeard && views.some(({ isComplete }) => isComplete) ? 'owner-dead' : 'owner-alive';
  }
}
