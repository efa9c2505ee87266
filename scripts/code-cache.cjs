// Copied into dist/, where every program starts by loading it. Parsing is a third of a short command's time, and Node 20
// has no compile cache of its own, so the build keeps each chunk's bytecode. Any other Node reads the source as usual.
const { mkdirSync, readdirSync, readFileSync, rmSync, writeFileSync } = require('node:fs');
const { basename, dirname, join } = require('node:path');
const { Script } = require('node:vm');

const root = join(__dirname, 'bytecode');
const folder = join(root, `${process.platform}-${process.arch}-${process.version}-${process.versions.v8}`);

function compile(filename, cachedData) {
  const source = `(function (exports, require, module, __filename, __dirname) {${readFileSync(filename, 'utf8')}\n})`;
  return new Script(source, { filename, cachedData });
}

function readBytecode(filename) {
  try {
    return readFileSync(join(folder, basename(filename, '.js')));
  } catch {
    return undefined;
  }
}

exports.use = () => {
  const loadSource = require.extensions['.js'];
  require.extensions['.js'] = (module, filename) => {
    const bytecode = dirname(filename) === __dirname && readBytecode(filename);
    if (!bytecode) return loadSource(module, filename);
    const run = compile(filename, bytecode).runInThisContext();
    run.call(module.exports, module.exports, (id) => module.require(id), module, filename, __dirname);
  };
};

/** V8 checks only the length of the source, so this covers just the chunks, whose names hold a hash of their content. */
exports.write = (entryNames) => {
  const { setFlagsFromString } = require('node:v8');
  rmSync(root, { recursive: true, force: true });
  mkdirSync(folder, { recursive: true });
  for (const file of readdirSync(__dirname)) {
    const name = basename(file, '.js');
    if (name === file || entryNames.includes(name)) continue;
    setFlagsFromString('--no-lazy');
    const script = compile(join(__dirname, file));
    // Bytecode is accepted only under the flags that it was stored with.
    setFlagsFromString('--lazy');
    writeFileSync(join(folder, name), script.createCachedData());
  }
};
