// Bundles the simulation with the product's real source, in which only the edges are swapped: the built-in modules and
// globals that reach the host, and the functions in `node/stand-ins.ts`.
import { createRequire } from 'node:module';
import { join } from 'node:path';
import { fileURLToPath, pathToFileURL } from 'node:url';
import { compileFunction } from 'node:vm';
import { build, type Plugin } from 'rolldown';

const HERE = fileURLToPath(new URL('.', import.meta.url));
const ROOT = join(HERE, '../../');
const require = createRequire(import.meta.url);

const BUILT_INS = join(HERE, 'node/built-ins.ts');
const SWAPPED_MODULES = /^node:(fs|fs\/promises|timers\/promises|crypto|child_process)$/;
const SWAPPED_GLOBALS = [
  'setTimeout',
  'clearTimeout',
  'setInterval',
  'clearInterval',
  'Date',
  'performance',
  'AbortSignal',
];

const STAND_INS = join(HERE, 'node/stand-ins.ts');
const SWAPPED_FUNCTIONS = [
  'openDriver',
  'openNetwork',
  'connectAgent',
  'systemCall',
  'mountDevice',
  'createMemoryFile',
  'readHostMemory',
  'readProcessUse',
  'warmWorkers',
  'prepareHotSet',
  'localCopiesOf',
  'recordHotSet',
  'agentBinary',
  'kernelDigest',
  'hasKernel',
  'findBootFiles',
  'lockWork',
  'encodeDocument',
  'decodeDocument',
];

/** A run's commits have a few pages each, and room for thousands would cost more than all their work. So would
 * a collector's fence around hundreds of cells. Little garbage must take several rounds. */
const SWAPPED_CONSTANTS = {
  PACK_FRAMES: 16,
  BATCH_FRAMES: 4,
  SPARE_CELLS: 1,
  SPARE_CELLS_BESIDE_PRUNE: 0,
  ROUND_OBJECTS: 10,
};

const isProduct = (path = '') => path.startsWith(ROOT) && !/^(test|node_modules)\//.test(path.slice(ROOT.length));

function swapEdges(): Plugin {
  const unswapped = new Set([...SWAPPED_FUNCTIONS, ...Object.keys(SWAPPED_CONSTANTS)]);
  const declaration = new RegExp(`^export ((?:async )?function) (${SWAPPED_FUNCTIONS.join('|')})\\b`, 'gm');
  return {
    name: 'swap-edges',
    resolveId(id, importer) {
      // Packages are loaded from the real disk.
      if (SWAPPED_MODULES.test(id) && isProduct(importer) && !importer?.endsWith('/lazy-package.ts')) return `\0${id}`;
      return /^[@a-z]/.test(id) && !id.startsWith('@oxc-project/') ? { id, external: true } : undefined;
    },
    load(id) {
      if (!id.startsWith('\0node:')) return undefined;
      const module = id.slice(1);
      const lines = Object.keys(require(module)).map(
        (name) => `export const ${name} = /* @__PURE__ */ builtIn('${module}', '${name}');`,
      );
      return [`import { builtIn } from ${JSON.stringify(BUILT_INS)};`, ...lines].join('\n');
    },
    transform(code, id) {
      if (!isProduct(id)) return undefined;
      if (/\/(pack-writer|permits|condemned-lists)\.ts$/.test(id)) {
        return code.replace(/^const (\w+) = [\d_]+;/gm, (line, name) =>
          unswapped.delete(name) ? `const ${name} = ${SWAPPED_CONSTANTS[name]};` : line,
        );
      }
      return code.replace(declaration, (_, keyword, name) => {
        unswapped.delete(name);
        return `import { ${name} } from ${JSON.stringify(STAND_INS)}; export { ${name} }; export ${keyword} ${name}Original`;
      });
    },
    buildEnd(error) {
      if (!error && unswapped.size > 0) throw new Error(`The source has no ${[...unswapped].join(' or ')} to swap.`);
    },
  };
}

export async function loadSimulation(): Promise<typeof import('./simulate.js')> {
  const { output } = await build({
    input: join(HERE, 'simulate.ts'),
    platform: 'node',
    plugins: [swapEdges()],
    transform: {
      target: 'node20',
      inject: Object.fromEntries(SWAPPED_GLOBALS.map((name) => [name, [BUILT_INS, name]])),
      // The product finds its packages and native parts from here.
      define: { 'import.meta.url': JSON.stringify(pathToFileURL(join(ROOT, 'dist/simulation.js'))) },
    },
    // Whatever the run does not call is left out, with the packages that only it needs.
    treeshake: { moduleSideEffects: false },
    write: false,
    output: { format: 'cjs', strict: true, codeSplitting: false },
  });
  const exports = {} as typeof import('./simulate.js');
  compileFunction(output[0].code, ['exports', 'require'], { filename: 'simulation' })(exports, require);
  return exports;
}
