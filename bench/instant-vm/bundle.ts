import { packagePath } from '../../core/index.js';
import { type Bundled, bundleProgram } from '../bundle.js';

const STAND_INS = packagePath('bench/instant-vm/stand-ins.ts');
const SWAPPED = /\/(agent\/connect|open-driver|open-network)\.ts$/;

/** The program with those stand-ins. */
export function bundleInstantProgram(): Promise<Bundled> {
  return bundleProgram('instant-vm', 'cli/main.ts', [
    {
      name: 'instant-vm',
      async resolveId(source, importer): Promise<string | undefined> {
        const resolved = importer === STAND_INS ? null : await this.resolve(source, importer);
        return resolved && SWAPPED.test(resolved.id) ? STAND_INS : undefined;
      },
    },
  ]);
}
