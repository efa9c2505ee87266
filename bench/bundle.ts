import { rmSync } from 'node:fs';
import { build, type Plugin } from 'rolldown';
import { packagePath } from '../core/index.js';

export type Bundled = { path: string } & Disposable;

/** A program that only a benchmark runs. It lies beside the real one, whose other processes it uses. */
export async function bundleProgram(name: string, input: string, plugins: Plugin[] = []): Promise<Bundled> {
  const path = packagePath(`dist/${name}.js`);
  await build({
    input: packagePath(input),
    platform: 'node',
    external: (id) => /^[@a-z]/.test(id) && !id.startsWith('@oxc-project/'),
    transform: { target: 'node20' },
    logLevel: 'silent',
    plugins,
    output: { file: path, format: 'cjs', strict: true, codeSplitting: false },
  });
  return { path, [Symbol.dispose]: () => rmSync(path) };
}
