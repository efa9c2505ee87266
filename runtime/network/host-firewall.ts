import { readFileSync, writeFileSync } from 'node:fs';
import { findProgram, log, newNonce } from '../../core/index.js';
import { runProgram } from '../system/run-program.js';
import { applyRules } from './nftables.js';

/** Starts the name of the host's end of each sandbox's link. */
export const LINK_PREFIX = 'snapyard';

const LINKS = `"${LINK_PREFIX}*"`;
// A port that the host publishes with DNAT, as Docker does, is one of its services although it is forwarded.
const CHAINS = `
  chain input { type filter hook input priority -10; iifname ${LINKS} reject; }
  chain forward {
    type filter hook forward priority -10;
    iifname ${LINKS} oifname ${LINKS} drop
    iifname ${LINKS} ct status dnat reject
    oifname ${LINKS} ct state established,related tcp flags & syn == syn tcp option maxseg size set rt mtu
    oifname ${LINKS} ct state established,related accept
    oifname ${LINKS} drop
    iifname ${LINKS} tcp flags & syn == syn tcp option maxseg size set rt mtu
  }
  chain nat { type nat hook postrouting priority 100; iifname ${LINKS} masquerade; }`;

let hasTable = false;
let otherFirewallOpened: Promise<void> | undefined;

function addTable(): void {
  try {
    // The kernel removes the table when this process ends, and lets nothing else flush it.
    const name = `snapyard_${process.pid}_${newNonce().slice(0, 8)}`;
    applyRules(`table inet ${name} { flags owner; ${CHAINS}\n}`, { staysConnected: true });
  } catch (error) {
    log.debug('A firewall table with an owner was refused.', { err: error });
    // Before Linux 5.13 a table has no owner. All processes then share one, which does nothing while no sandbox runs.
    applyRules(`table inet snapyard\ndelete table inet snapyard\ntable inet snapyard { ${CHAINS}\n}`);
  }
}

/** Docker and ufw set iptables to drop what is forwarded, and an accept in another table does not overrule that. */
async function openOtherFirewall(): Promise<void> {
  if (findProgram('iptables') === undefined) return;
  const chain = await runProgram('iptables', ['-w', '-S', 'FORWARD']);
  if (!chain.includes('-P FORWARD DROP')) return;
  for (const direction of ['-i', '-o']) {
    const rule = ['FORWARD', direction, `${LINK_PREFIX}+`, '-j', 'ACCEPT'];
    if (!chain.includes(rule.join(' '))) await runProgram('iptables', ['-w', '-A', ...rule]);
  }
}

/** Makes the host route for sandboxes while keeping them from itself and from each other. */
export async function prepareHost(): Promise<void> {
  if (!hasTable) addTable();
  hasTable = true;
  const forwarding = '/proc/sys/net/ipv4/ip_forward';
  if (readFileSync(forwarding, 'latin1').trim() === '0') writeFileSync(forwarding, '1');
  otherFirewallOpened ??= openOtherFirewall().catch((error: unknown) => log.debug('iptables failed.', { err: error }));
  await otherFirewallOpened;
}
