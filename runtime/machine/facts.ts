// What a record says of the machine that made it.
import * as z from 'zod/mini';
import { badInput, unavailable } from '../../core/index.js';
import { hostPlatform, type ImageSettings, type MachineFacts, type SnapshotDetails } from '../../formats/index.js';
import { AGENT_PROTOCOL_VERSION, FIRST_VERSION_WITH_DRIVES } from '../agent/index.js';
import type { MachineSize } from '../drivers/driver.js';
import { identityFields, type VmmIdentity } from '../drivers/identity.js';

const FACTS = z.object({
  ...identityFields(z.string(), z.number()),
  cpuFeatures: z.optional(z.string()),
  agentProtocol: z.number(),
});

const OFFER_OF_BOOT = 'Boot afresh from its disk, which keeps files but not processes.';

export function machineFacts(identity: VmmIdentity, agentProtocol: number): MachineFacts {
  return { ...identity, agentProtocol };
}

/** The VMM and the size that a snapshot's memory needs. It refuses one that no machine of this release can restore. */
export function restoreNeeds({ machine, resources, drives }: SnapshotDetails): {
  identity: VmmIdentity;
  size: MachineSize;
} {
  const { data } = FACTS.safeParse(machine);
  if (!data || !resources) {
    const message = 'The snapshot does not say which VMM made its memory, as it was made elsewhere.';
    throw unavailable('incompatible-snapshot', message, OFFER_OF_BOOT);
  }
  const { agentProtocol, ...identity } = data;
  if (agentProtocol > AGENT_PROTOCOL_VERSION) {
    const message = `The snapshot's agent speaks protocol ${agentProtocol}, and this release up to ${AGENT_PROTOCOL_VERSION}.`;
    throw unavailable('incompatible-snapshot', message, 'Upgrade snapyard.');
  }
  if (drives && agentProtocol < FIRST_VERSION_WITH_DRIVES) {
    const message = "The snapshot's memory was made by a release that knew no extra drives.";
    throw badInput('drives-need-boot', message, 'Build it again, or add --boot, which is memory: false in the API.');
  }
  return { identity, size: resources };
}

export function checkPlatform(image: ImageSettings | undefined): void {
  const [os, architecture] = image?.platform?.split('/') ?? [];
  const ours = hostPlatform();
  if (!architecture || (os === ours.os && architecture === ours.architecture)) return;
  throw badInput(
    'wrong-platform',
    `The image is for ${image?.platform}, and this machine boots only ${ours.os}/${ours.architecture}.`,
    'Choose another platform, or keep only its disk with build --no-boot.',
  );
}
