// Holds a network and a waiting VMM until it is killed, and prints the VMM's pid.
import { MiB } from '../../core/index.js';
import { openDriver } from '../../runtime/drivers/open-driver.js';
import { openNetwork } from '../../runtime/network/open-network.js';

const [settingsJson = '', workDir = ''] = process.argv.slice(2);
const settings = JSON.parse(settingsJson);
const network = await openNetwork(settings, { internet: false });
const vmm = await (await openDriver(settings)).prespawn({ workDir, network, cpus: 1, memoryBytes: 128 * MiB });
console.log(vmm.pid);
