// Copied into dist/, where it loads the bundle's chunks. Resolving and parsing them is half of a short command's time, and
// Node 20 has no compile cache, so the build keeps each chunk's bytecode. Any other Node compiles the source as usual.
const { mkdirSync, readFileSync, rmSync, writeFileSync } = require('node:fs');
const { Script } = require('node:vm');

const root = `${__dirname}/bytecode`;
const folder = `${root}/${process.platform}-${process.arch}-${process.version}-${process.versions.v8}`;
const CHUNK_PREFIX = './chunk-';
const modules = new Map();

function compile(name, cachedData) {
  const filename = `${__dirname}/${name}`;
  const source = `(function (exports, require, module, __filename, __dirname) {${readFileSync(filename, 'utf8')}\n})`;
  return new Script(source, { filename, cachedData });
}

function readBytecode(name) {
  try {
    return readFileSync(`${folder}/${name}.bin`);
  } catch {
    return undefined;
  }
}

function load(id) {
  if (!id.startsWith(CHUNK_PREFIX)) return require(id);
  if (!modules.has(id)) {
    const name = id.slice('./'.length);
    const run = compile(name, readBytecode(name)).runInThisContext();
    const module = { exports: {} };
    modules.set(id, module);
    try {
      run.call(module.exports, module.exports, load, module, `${__dirname}/${name}`, __dirname);
    } catch (error) {
      modules.delete(id);
      throw error;
    }
  }
  return modules.get(id).exports;
}

/** V8 checks only the length of the source, so this is just for chunks, whose names hold a hash of their content. */
function writeBytecode(names) {
  const { setFlagsFromString } = require('node:v8');
  rmSync(root, { recursive: true, force: true });
  mkdirSync(folder, { recursive: true });
  for (const name of names) {
    setFlagsFromString('--no-lazy');
    const script = compile(name);
    // Bytecode is accepted only under the flags that it was stored with.
    setFlagsFromString('--lazy');
    writeFileSync(`${folder}/${name}.bin`, script.createCachedData());
  }
}

module.exports = { load, writeBytecode };
