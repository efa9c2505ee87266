// Fails when a folder imports from one after it in FOLDERS, or goes around another folder's index.ts.
import { existsSync, readdirSync, readFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { FOLDERS } from './folders.mjs';

const RELATIVE_IMPORT = /(?:from|import)\s*\(?\s*'(\.[^']*)'/g;

function faultsOf(file, folder) {
  return [...readFileSync(file, 'utf8').matchAll(RELATIVE_IMPORT)].flatMap(([, specifier]) => {
    const target = join(dirname(file), specifier);
    const [targetFolder] = target.split('/');
    if (targetFolder === folder) return [];
    if (!FOLDERS.slice(0, FOLDERS.indexOf(folder)).includes(targetFolder)) {
      return [`${file}: ${folder}/ may not import from ${targetFolder}`];
    }
    return target === `${targetFolder}/index.js` ? [] : [`${file}: import ${target} through ${targetFolder}/index.js`];
  });
}

const faults = FOLDERS.filter((folder) => existsSync(folder)).flatMap((folder) =>
  readdirSync(folder, { recursive: true })
    .filter((file) => file.endsWith('.ts'))
    .flatMap((file) => faultsOf(join(folder, file), folder)),
);
for (const fault of faults) console.error(fault);
process.exit(faults.length === 0 ? 0 : 1);
