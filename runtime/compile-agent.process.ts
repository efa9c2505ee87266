// Run by the build: compiles the guest agent and QEMU's launcher into dist/, and removes older agents.
import { readdirSync, rmSync } from 'node:fs';
import { basename, dirname, join } from 'node:path';
import { toSnapyardError } from '../core/index.js';
import { agentBinary } from './agent/binary.js';
import { qemuLauncher } from './drivers/qemu/command-line.js';

async function compile(): Promise<void> {
  await qemuLauncher();
  const path = await agentBinary();
  for (const name of readdirSync(dirname(path))) {
    if (/^agent-\w+-[0-9a-f]+$/.test(name) && name !== basename(path)) rmSync(join(dirname(path), name));
  }
}

compile().catch((error: unknown) => {
  // Everything but booting a guest works without the agent.
  const { message, hint } = toSnapyardError(error);
  console.error(`warning: ${message}\n${hint}`);
});
