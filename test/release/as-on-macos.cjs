// Preloaded into every thread of a process: it claims to be macOS, and notes and refuses what only Linux has.
const fs = require('node:fs');
const Module = require('node:module');

const { appendFileSync } = fs;
const LINUX_ONLY_MODULE = /^@number0\/iroh(\/|$)|\/dist\/[^/]+\.node$/;
const LINUX_ONLY_PATH = /^\/(proc|sys|dev\/(fuse|kvm|shm|net))(\/|$)/;
/** macOS numbers SEEK_HOLE and SEEK_DATA the other way round. */
const LINUX_WHENCE = { 3: 4, 4: 3 };
/** Another system's binaries are not installed here, so packages are told the truth while they load. */
let loadingDepth = 0;

function refuse(what) {
  appendFileSync(process.env.LINUX_USES_FILE, `${what}\n`);
  throw Object.assign(new Error(`macOS has no ${what}`), { code: 'ENOENT' });
}

/** koffi runs on macOS, but of the C functions that snapyard calls, only these two are there. */
function withMacCalls(koffi) {
  const func = (prototype) => {
    if (prototype.includes(' flock(')) return koffi.load(null).func(prototype);
    if (!prototype.includes(' lseek(')) refuse(prototype);
    const lseek = koffi.load(null).func(prototype);
    return (fd, offset, whence) => lseek(fd, offset, LINUX_WHENCE[whence] ?? whence);
  };
  return { errno: koffi.errno, load: (library) => (library === null ? { func } : refuse(library)) };
}

const { platform } = process;
Object.defineProperty(process, 'platform', { get: () => (loadingDepth > 0 ? platform : 'darwin') });

const load = Module._load;
Module._load = function (name, ...rest) {
  if (LINUX_ONLY_MODULE.test(name)) refuse(name);
  if (loadingDepth > 0 || /^[./]/.test(name)) return load.call(this, name, ...rest);
  loadingDepth++;
  try {
    const loaded = load.call(this, name, ...rest);
    return name.includes('koffi') ? withMacCalls(loaded) : loaded;
  } finally {
    loadingDepth--;
  }
};

for (const owner of [fs, fs.promises]) {
  for (const name of Object.keys(owner).filter((key) => /^[a-z]/.test(key) && typeof owner[key] === 'function')) {
    owner[name] = new Proxy(owner[name], {
      apply(call, self, args) {
        if (loadingDepth === 0 && typeof args[0] === 'string' && LINUX_ONLY_PATH.test(args[0])) refuse(args[0]);
        return Reflect.apply(call, self, args);
      },
    });
  }
}
Module.syncBuiltinESMExports();
