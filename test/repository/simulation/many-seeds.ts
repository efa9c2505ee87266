// By hand: npx tsx test/repository/simulation/many-seeds.ts FIRST COUNT [OMISSION]
// With a count of 1 it prints every request of that seed.
import { OMISSIONS } from './omissions.js';
import { simulate } from './simulate.js';

const [first, count] = process.argv.slice(2, 4).map(Number);
const counts = new Map<string, number>();
let failures = 0;
for (let seed = first; seed < first + count; seed++) {
  const { failure, reached, trace } = await simulate(seed, OMISSIONS[process.argv[4]]);
  for (const event of reached) counts.set(event, (counts.get(event) ?? 0) + 1);
  if (count === 1) console.log(trace.join('\n'));
  if (failure) console.log(`Seed ${seed}: ${failure}`);
  if (failure && ++failures === 10) break;
  if ((seed - first) % 5000 === 4999) console.log(`Through seed ${seed}: ${failures} failed`);
}
console.log(Object.fromEntries(counts), `${failures} failed`);
process.exitCode = failures === 0 ? 0 : 1;
