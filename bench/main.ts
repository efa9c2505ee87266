// npm run bench -- CORPUS [--tasks DIR] [SUITE...]. Each file in suites/ exports `run` and reports its rows.
import { existsSync, mkdtempSync, readdirSync, rmSync } from 'node:fs';
import { cpus, tmpdir } from 'node:os';
import { basename, join, resolve } from 'node:path';
import { parseArgs } from 'node:util';
import { EXIT_CODES, errorMessage, packagePath } from '../core/index.js';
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

function refuse(cause: string): never {
  console.error(`${cause}
Usage, as root: npm run bench -- CORPUS [--tasks DIR] [${suites.join('|')}]...
docs/performance.md says how to make the corpus and a task set.`);
  process.exit(EXIT_CODES['bad-input']);
}

function folderWith(file: string, written: string): string {
  const folder = resolve(process.env.INIT_CWD ?? '.', written);
  return existsSync(join(folder, file)) ? folder : refuse(`${folder} has no ${file}.`);
}

function readPlan(): Pick<BenchContext, 'corpusDir' | 'tasksDir'> & { chosen: string[] } {
  try {
    const { values, positionals } = parseArgs({ options: { tasks: { type: 'string' } }, allowPositionals: true });
    const [corpus = refuse('Give a corpus.'), ...chosen] = positionals;
    for (const name of chosen) if (!suites.includes(name)) refuse(`There is no suite ${name}.`);
    return {
      corpusDir: folderWith('numpy.oci', corpus),
      tasksDir: values.tasks === undefined ? undefined : folderWith('tasks.txt', values.tasks),
      chosen: chosen.length > 0 ? chosen : suites,
    };
  } catch (error) {
    return refuse(errorMessage(error));
  }
}

const { chosen, ...inputs } = readPlan();
console.log(`${cpus().length} × ${cpus()[0]?.model}, Node ${process.version}`);
for (const name of chosen) {
  console.log(`\n## ${name}\n\n| Measure | snapyard | Peer | Ratio | Target |\n|---|---|---|---|---|`);
  const suite: { run(context: BenchContext): Promise<void> } = await import(`./suites/${name}.js`);
  const scratchDir = mkdtempSync(join(tmpdir(), 'snapyard-bench-'));
  try {
    await suite.run({ ...inputs, scratchDir, report: (row) => console.log(formatRow(row)) });
  } catch (error) {
    // The other suites take long, and their figures still count.
    console.error(`The suite ${name} failed:`, error);
    process.exitCode = 1;
  } finally {
    rmSync(scratchDir, { recursive: true, force: true });
  }
}
