import { ignoreKinds } from '../../core/index.js';
import { markersOf, type Orchestrator } from '../../runtime/index.js';
import type { RunningSandbox, SandboxAccess, SandboxSource } from '../traffic/sandbox-source.js';
import { accessOf, listedSandboxOf } from './sandbox-views.js';

/** A sandbox that is gone, paused, lost or on another node is not there for traffic. */
const orAbsent = ignoreKinds('not-found', 'conflict');

/** This node's sandboxes, as envd and the proxy see them. */
export function sandboxSourceOf(node: Orchestrator): SandboxSource {
  return {
    async find(id): Promise<SandboxAccess | undefined> {
      const info = await node.get(id).catch(orAbsent);
      return info && { ...accessOf(info), isRunning: info.state === 'running' && info.node === node.id };
    },
    async reach(id, signal): Promise<RunningSandbox | undefined> {
      const machine = await node.reach(id, signal).catch(orAbsent);
      const [info] = node.listAmong([id]);
      if (!machine || !info) return undefined;
      const { agent, image, network } = machine;
      const env = {
        ...markersOf(id),
        E2B_TEMPLATE_ID: listedSandboxOf(info).templateID,
        ...machine.env,
      };
      // QEMU's user networking accepts a connection before it knows whether the guest does.
      const connect = network.kind === 'tap' ? machine.connect.bind(machine) : undefined;
      return { agent, connect, defaults: { env, user: image?.user, cwd: image?.workingDir } };
    },
    accessTokens: () => node.list().map(({ id, tokens }) => ({ id, token: tokens.access })),
  };
}
