// npm runs this to build a checkout or a git URL. With -g it does so without installing the build's tools.
try {
  import.meta.resolve('rolldown');
} catch {
  console.error('error: snapyard cannot be built, because npm has not installed its development packages.');
  console.error('In a checkout, run npm ci first. From a git URL, run npm install -g "./$(npm pack --silent URL)".');
  process.exit(6);
}
await import('./build.mjs');
