import { rmSync } from 'node:fs';
import { build } from 'rolldown';
import { packagePath } from '../../core/index.js';

const STAND_INS = packagePath('bench/instant-vm/stand-ins.ts');
const SWAPPED = /\/(agent\/connect|open-driver|open-network)\.ts$/;

/** The program with those stand-ins. It lies beside the real one, whose other processes it uses. */
export async function bundleInstantProgram(): Promise<{ path: string } & Disposable> {
  const path = packagePath('dist/instant-vm.js');
  await build({
    input: packagePath('cli/main.ts'),
    platform: 'node',
    external: (id) => /^[@a-z]/.test(id) && !id.startsWith('@oxc-project/'),
    transform: { target: 'node20' },
    logLevel: 'silent',
    plugins: [
      {
        name: 'instant-vm',
        async resolveId(source, importer): Promise<string | undefined> {
          const resolved = importer === STAND_INS ? null : await this.resolve(source, importer);
          return resolved && SWAPPED.test(resolved.id) ? STAND_INS : undefined;
        },
      },
    ],
    output: { file: path, format: 'cjs', strict: true, codeSplitting: false },
  });
  return { path, [Symbol.dispose]: () => rmSync(path) };
}
