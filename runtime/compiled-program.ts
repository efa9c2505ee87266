import { execFile } from 'node:child_process';
import { createHash } from 'node:crypto';
import { existsSync, readdirSync, readFileSync } from 'node:fs';
import { access, constants, rename, rm } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { promisify } from 'node:util';
import { errorMessage, findHome, findProgram, makeFolder, newNonce, packagePath, unavailable } from '../core/index.js';

const FLAGS = ['-static', '-pthread', '-std=gnu11', '-D_GNU_SOURCE', '-Os', '-s', '-Wall', '-Wextra'];
const INSTALL_HINT =
  'Install a C compiler and a static C library: build-essential on Debian and Ubuntu, gcc and glibc-static on Fedora.';

/** Compiles C files into a static program, which appears whole or not at all. */
export async function compileGuestProgram(sources: readonly string[], output: string): Promise<void> {
  const compiler = findProgram('cc') ?? findProgram('gcc');
  if (process.platform !== 'linux' || !compiler) {
    throw unavailable('no-compiler', 'The guest agent is not built, and building it needs Linux and cc.', INSTALL_HINT);
  }
  await makeFolder(dirname(output));
  const temporary = `${output}.${newNonce()}`;
  try {
    await promisify(execFile)(compiler, [...FLAGS, ...sources, '-o', temporary]);
    await rename(temporary, output);
  } catch (error) {
    const cause =
      errorMessage(error)
        .split('\n')
        .find((line) => /error:|cannot /.test(line)) ?? errorMessage(error);
    throw unavailable('agent-build', `The guest agent does not compile: ${cause}`, INSTALL_HINT, error);
  } finally {
    await rm(temporary, { force: true });
  }
}

/**
 * The path of a folder of C, compiled, which is built if it is missing. Its name holds a digest of its source, so it
 * is never stale. It lies in the package, or in the home where the package cannot be written.
 */
export async function compiledProgram(stem: string, sourceFolder: string): Promise<string> {
  const sourceDir = packagePath(sourceFolder);
  const files = readdirSync(sourceDir)
    .sort()
    .map((name) => join(sourceDir, name));
  const digest = files.reduce((hash, file) => hash.update(readFileSync(file)), createHash('sha256').update(`${FLAGS}`));
  const name = `${stem}-${process.arch}-${digest.digest('hex').slice(0, 16)}`;

  const packaged = packagePath(`dist/${name}`);
  if (existsSync(packaged)) return packaged;
  const isWritable = await access(packagePath(''), constants.W_OK).then(
    () => true,
    () => false,
  );
  const path = isWritable ? packaged : join(findHome(process.env).dataDir, name);
  if (!existsSync(path)) {
    const sources = files.filter((file) => file.endsWith('.c'));
    await compileGuestProgram(sources, path);
  }
  return path;
}
