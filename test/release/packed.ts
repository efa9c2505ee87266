import { execFile } from 'node:child_process';
import { copyFileSync, cpSync, symlinkSync } from 'node:fs';
import { join, relative } from 'node:path';
import { promisify } from 'node:util';
import { packagePath } from '../../core/index.js';

const NOT_SOURCE = new Set(['.git', 'node_modules', 'dist']);

/** The output of a program that must succeed. */
export async function output(argv: string[], cwd: string, env = process.env) {
  const [program = '', ...args] = argv;
  const { stdout } = await promisify(execFile)(program, args, { cwd, env, timeout: 900_000 }).catch((error) => {
    throw new Error(`${error.message}${error.stdout}`);
  });
  return stdout;
}

/** The working tree as a clone would have it. */
export function copySource(folder: string) {
  const source = join(folder, 'source');
  const filter = (path: string) => !NOT_SOURCE.has(relative(packagePath(''), path));
  cpSync(packagePath(''), source, { recursive: true, filter });
  return source;
}

/** Gives the tarball's path. Packing rebuilds dist/, which other tests are running, so a copy is packed. */
export async function pack(folder: string) {
  const source = copySource(folder);
  symlinkSync(packagePath('node_modules'), join(source, 'node_modules'));
  const name = await output(['npm', 'pack', '--silent', '--offline', '--pack-destination', folder], source);
  return join(folder, name.trim());
}

/** Compiles a program against the types of the package that `project` has installed, and gives its path. */
export async function compileConsumer(project: string) {
  copyFileSync(packagePath('test/release/consumer.mts'), join(project, 'consumer.mts'));
  const flags = ['--strict', '--module', 'nodenext', '--target', 'es2022'];
  const nodeTypes = ['--typeRoots', packagePath('node_modules/@types'), '--types', 'node'];
  await output([packagePath('node_modules/.bin/tsc'), ...flags, ...nodeTypes, 'consumer.mts'], project);
  return join(project, 'consumer.mjs');
}
