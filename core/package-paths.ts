import { fileURLToPath } from 'node:url';

/** A path inside the installed package. Source (`core/`) and bundle (`dist/`) both lie one level down. */
export function packagePath(relativePath: string): string {
  return fileURLToPath(new URL(`../${relativePath}`, import.meta.url));
}

/** The bundle of a `*.worker.ts` or `*.process.ts` file, given its name without `.ts`. */
export function entryPoint(name: `${string}.worker` | `${string}.process`): string {
  return packagePath(`dist/${name}.js`);
}
