import { join } from 'node:path';
import { abortable, type Settings, unavailable } from '../../../core/index.js';
import { askOnce } from '../ask-once.js';
import { kvmCpuFeatures } from '../cpu-features.js';
import type { Driver, SpawnOptions, Vm } from '../driver.js';
import { hostCpuModel } from '../host-cpu.js';
import { checkMachineSize, checkMemoryFile } from '../machine-size.js';
import { runningVm, type VmControl } from '../running-vm.js';
import { VmmProcess } from '../vmm-process.js';
import { ApiClient } from './api-client.js';
import { type Confinement, unconfined } from './confinement.js';
import { DiffStaging } from './diff-staging.js';
import { checkPlaceForJails, chooseIoEngine, INSTALL_FIRECRACKER, requireJailer } from './installation.js';
import { jailed } from './jail.js';
import { bootRequests, createDiffRequest, LAYOUT_VERSION, loadRequest, PAUSE, RESUME } from './requests.js';

/** The first release with free page reporting whose diffs are also right above 3 GiB. */
const OLDEST_VERSION = '1.15.0';

interface Instance {
  process: VmmProcess;
  api: ApiClient;
  confinement: Confinement;
  staging: DiffStaging;
}

function running({ process, api, staging }: Instance): Vm {
  let hasCaptured = false;
  const control: VmControl = {
    pause: () => api.send(PAUSE),
    resume: () => api.send(RESUME),
    prepareCapture: async (options) => ({
      take: () => api.send(createDiffRequest(staging.state.path, staging.memory.path)),
      finish: async () => {
        const since = hasCaptured ? 'last-capture' : 'start';
        const ranges = await staging.copyOut(options);
        hasCaptured = true;
        return { since, ranges };
      },
    }),
  };
  return runningVm(process, control, staging.memoryBytes);
}

async function describe(settings: Settings, path: string): Promise<{ version: string; snapshotFormat: string }> {
  const answers = await Promise.all([
    askOnce(settings, path, '--version'),
    askOnce(settings, path, '--snapshot-version'),
  ]);
  const [version, snapshotFormat] = answers.map((answer) => /v(\d+\.\d+\.\d+)/.exec(answer)?.[1]);
  if (!version || !snapshotFormat) throw unavailable('no-vmm', `${path} is not Firecracker.`, INSTALL_FIRECRACKER);
  if (version.localeCompare(OLDEST_VERSION, 'en', { numeric: true }) >= 0) return { version, snapshotFormat };
  throw unavailable('no-vmm', `Firecracker ${version} is too old.`, INSTALL_FIRECRACKER);
}

export async function openFirecrackerDriver(settings: Settings, path: string): Promise<Driver> {
  const jailer = settings.jailer === false ? undefined : requireJailer(path);
  if (jailer) checkPlaceForJails(settings.stateDir);

  async function spawn(options: SpawnOptions, signal?: AbortSignal): Promise<Instance> {
    checkMachineSize(options);
    const { network } = options;
    if (network.kind !== 'tap') throw unavailable('no-tap-network', 'Firecracker needs a tap.', 'Run as root.');
    const confinement = jailer ? jailed(jailer, path, options, network) : unconfined(path, options);
    const process = new VmmProcess('Firecracker', confinement.command, options);
    return process.starting('spawn', signal, async () => {
      const api = await ApiClient.connect(process, join(confinement.folder, 'api.sock'));
      const staging = new DiffStaging(...(await confinement.createStagedFiles(process.pid)), options.memoryBytes);
      void process.exited.then(() => staging.close());
      staging.checkHoles();
      return { process, api, confinement, staging };
    });
  }

  return {
    identity: {
      vmm: 'firecracker',
      ...(await describe(settings, path)),
      accelerator: 'kvm',
      architecture: 'x86_64',
      cpu: hostCpuModel(),
      ...kvmCpuFeatures(),
      layout: LAYOUT_VERSION,
    },
    memoryCopies: 2,
    boot: async (options, { kernel, initrd, disk }, signal) => {
      const instance = await spawn(options, signal);
      return instance.process.starting('boot', signal, async () => {
        await instance.confinement.provide(instance.process.pid, { kernel, initrd, disk });
        for (const request of bootRequests(options, chooseIoEngine(settings))) await instance.api.send(request);
        return running(instance);
      });
    },
    prespawn: async (options, spawnSignal) => {
      const instance = await spawn(options, spawnSignal);
      return {
        ...instance.process.handle(),
        restore: ({ memory, state, disk }, signal, mayRun) =>
          instance.process.starting('restore', signal, async () => {
            await checkMemoryFile(memory, options);
            await instance.confinement.provide(instance.process.pid, { memory, state, disk });
            await instance.api.send(loadRequest(!mayRun));
            if (mayRun) await abortable(mayRun, signal).then(() => instance.api.send(RESUME));
            return running(instance);
          }),
      };
    },
  };
}
