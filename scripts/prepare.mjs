// npm runs this to build a checkout or a git URL. With -g it does so without installing the build's tools.
import { execFileSync } from 'node:child_process';
import { existsSync, rmSync } from 'node:fs';

const { npm_config_install_links: installsCopy, npm_execpath: npm } = process.env;
const runNode = (...args) => execFileSync(process.execPath, args, { stdio: ['ignore', 'inherit', 'inherit'] });

function hasTools() {
  try {
    return Boolean(import.meta.resolve('rolldown'));
  } catch {
    return false;
  }
}

if (hasTools()) {
  await import('./build.mjs');
} else if (installsCopy === 'true' && !existsSync('node_modules')) {
  // The copy gets its own packages, so these serve only the build and need none of their scripts.
  try {
    runNode(npm, 'ci', '--global=false', '--location=project', '--prefix=.', '--include=dev', '--ignore-scripts');
    runNode('scripts/build.mjs');
  } finally {
    rmSync('node_modules', { recursive: true, force: true });
  }
} else {
  // Without --install-links, npm would install a link to a clone that it then deletes.
  console.error('error: snapyard cannot be built, because npm has not installed its development packages.');
  console.error('In a checkout, run npm ci first. From a git URL, run npm install -g --install-links URL.');
  process.exit(6);
}
