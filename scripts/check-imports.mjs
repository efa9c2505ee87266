// Fails when a folder imports from one after it in FOLDERS, or goes around another folder's index.ts, and when
// subfolders at any depth import each other, directly or through others.
import { existsSync, readdirSync, readFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { FOLDERS } from './folders.mjs';

const RELATIVE_IMPORT = /(?:from|import)\s*\(?\s*'(\.[^']*)'/g;
/** What a disk is must not depend on how it reaches the VMM. */
const FORBIDDEN = [['runtime/block', 'runtime/transport']];

/** Each import as the two paths at which its ends part, such as `runtime/block` and `runtime/system`. */
const imports = FOLDERS.filter((folder) => existsSync(folder))
  .flatMap((folder) => readdirSync(folder, { recursive: true }).map((file) => join(folder, file)))
  .filter((file) => file.endsWith('.ts'))
  .flatMap((file) =>
    [...readFileSync(file, 'utf8').matchAll(RELATIVE_IMPORT)].map(([, specifier]) => {
      const target = join(dirname(file), specifier);
      const ends = [file.split('/'), target.split('/')];
      const depth = ends[0].findIndex((name, index) => name !== ends[1][index]);
      const [from, to] = ends.map((names) => names.slice(0, depth + 1).join('/'));
      return { file, target, from, to, depth };
    }),
  );

const betweenSubfolders = imports.filter(
  ({ file, target, from, to, depth }) => depth > 0 && from !== file && to !== target,
);

/** The shortest chain of subfolders that leads from `start` to `end`. */
function chainBetween(start, end) {
  const chains = new Map([[start, [start]]]);
  for (const [folder, chain] of chains) {
    for (const { from, to } of betweenSubfolders)
      if (from === folder && !chains.has(to)) chains.set(to, [...chain, to]);
  }
  return chains.get(end);
}

function faultOf({ target, from, to, depth }) {
  const isLater = depth === 0 && !FOLDERS.slice(0, FOLDERS.indexOf(from)).includes(to);
  if (isLater || FORBIDDEN.some((pair) => pair[0] === from && pair[1] === to)) {
    return `${from}/ may not import from ${to}`;
  }
  if (depth === 0) return target === `${to}/index.js` ? undefined : `import ${target} through ${to}/index.js`;
  const chain = chainBetween(to, from);
  return chain && `${target} makes a cycle: ${[from, ...chain].join(' -> ')}`;
}

for (const anImport of imports) {
  const fault = faultOf(anImport);
  if (!fault) continue;
  console.error(`${anImport.file}: ${fault}`);
  process.exitCode = 1;
}
