// npm run bench -- CORPUS [SUITE...]. Each file in suites/ exports `run` and reports its rows.
import { mkdtempSync, readdirSync, rmSync } from 'node:fs';
import { cpus, tmpdir } from 'node:os';
import { basename, join, resolve } from 'node:path';
import { packagePath } from '../core/index.js';
import type { BenchContext, Row } from './measure.js';

function formatRow({ measure, unit, ours, peer, target }: Row): string {
  const figure = (value: number): string => `${Number(value.toPrecision(4))} ${unit}`.trim();
  const judged = peer ? ours / peer.value : ours;
  let verdict = '';
  if (target) {
    const [words, bound, isMet] =
      'atMost' in target
        ? ['at most', target.atMost, judged <= target.atMost]
        : ['at least', target.atLeast, judged >= target.atLeast];
    verdict = `${words} ${peer ? `${bound}×` : figure(bound)}: ${isMet ? 'met' : '**missed**'}`;
  }
  const comparison = peer ? `${peer.name}, ${figure(peer.value)} | ${judged.toFixed(2)}×` : ' | ';
  return `| ${measure} | ${figure(ours)} | ${comparison} | ${verdict} |`;
}

// Node spends up to 100 ms of every start on this file, which is no cost of ours or of a peer.
delete process.env.NODE_EXTRA_CA_CERTS;

const suites = readdirSync(packagePath('bench/suites')).map((file) => basename(file, '.ts'));
const [corpus, ...chosen] = process.argv.slice(2);
if (corpus === undefined || chosen.some((name) => !suites.includes(name))) {
  console.error(`Usage: npm run bench -- CORPUS [${suites.join('|')}]...\nSee docs/performance.md for the corpus.`);
  process.exit(2);
}

console.log(`${cpus().length} × ${cpus()[0]?.model}, Node ${process.version}`);
for (const name of chosen.length > 0 ? chosen : suites) {
  console.log(`\n## ${name}\n\n| Measure | snapyard | Peer | Ratio | Target |\n|---|---|---|---|---|`);
  const suite: { run(context: BenchContext): Promise<void> } = await import(`./suites/${name}.js`);
  const scratchDir = mkdtempSync(join(tmpdir(), 'snapyard-bench-'));
  const corpusDir = resolve(process.env.INIT_CWD ?? '.', corpus);
  try {
    await suite.run({ corpusDir, scratchDir, report: (row) => console.log(formatRow(row)) });
  } finally {
    rmSync(scratchDir, { recursive: true, force: true });
  }
}
