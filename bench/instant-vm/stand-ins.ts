// A VM, with its network and its agent, that starts in no time. Each function takes the place of the product's.
import type { Settings } from '../../core/index.js';
import { AGENT_PROTOCOL_VERSION } from '../../runtime/agent/protocol.js';
import type { VmmExit } from '../../runtime/drivers/driver.js';
import { openDriver as openRealDriver } from '../../runtime/drivers/open-driver.js';

export * from '../../runtime/agent/connect.js';
export * from '../../runtime/drivers/open-driver.js';
export * from '../../runtime/network/open-network.js';

async function nothing(): Promise<void> {}

async function prespawn(): Promise<object> {
  let onExit: (exit: VmmExit) => void;
  const kill = async (): Promise<void> => onExit({ wasKilled: true, description: 'killed' });
  const vm = {
    // No process has it, so nothing joins a control group.
    pid: 2 ** 22 + 1,
    phaseMs: {},
    exited: new Promise<VmmExit>((resolve) => {
      onExit = resolve;
    }),
    kill,
    [Symbol.asyncDispose]: kill,
  };
  return { ...vm, restore: (_files: unknown, _signal: unknown, mayRun = nothing()) => mayRun.then(() => vm) };
}

export async function openDriver(settings: Settings): Promise<object> {
  return { identity: (await openRealDriver(settings)).identity, memoryCopies: 1, prespawn };
}

export async function openNetwork(): Promise<object> {
  return { kind: 'tap', setRules: nothing, limit: nothing, [Symbol.asyncDispose]: nothing };
}

export async function connectAgent(): Promise<object> {
  return { protocolVersion: AGENT_PROTOCOL_VERSION, close: nothing, reopen: nothing };
}
