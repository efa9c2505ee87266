import { loadSettings } from '../../core/index.js';
import { keepDistributionKernel } from '../../runtime/kernel/boot-files.js';

/** A kernel for `--kernel`. It is fetched once and kept in the user's own home, so it outlives the test run. */
export async function testKernel() {
  const settings = loadSettings();
  return settings.kernel ?? (await keepDistributionKernel(settings.dataDir));
}
