// By hand: npx tsx test/simulation/many-seeds.ts FIRST COUNT [OMISSION]
// With a count of 1 it prints every request and event of that seed.
import { loadSimulation } from './bundle.js';
import { SANDBOX_OMISSIONS } from './node/omissions.js';
import { HANDSHAKE_OMISSIONS } from './omissions.js';

const MAX_FAILURES = 10;

const { simulate } = await loadSimulation();
const [first, count] = process.argv.slice(2, 4).map(Number);
const omission = HANDSHAKE_OMISSIONS[process.argv[4]] ?? SANDBOX_OMISSIONS[process.argv[4]]?.[0];
// Stacks are slow to make. A seed that is run alone has them.
if (count > 1) Error.stackTraceLimit = 0;
const seedsByCase = new Map<string, { count: number; firstSeed: number }>();
let [seeds, failures] = [0, 0];
const describe = () =>
  `${seeds} seeds from ${first}, ${failures} failed, ${(process.cpuUsage().user / 1000 / seeds).toFixed(1)} ms of CPU each`;
while (seeds < count && failures < MAX_FAILURES) {
  const seed = first + seeds++;
  const { failure, reached, trace } = await simulate(seed, omission);
  for (const event of reached) {
    const { count = 0, firstSeed = seed } = seedsByCase.get(event) ?? {};
    seedsByCase.set(event, { count: count + 1, firstSeed });
  }
  if (count === 1) console.log(trace.join('\n'));
  if (failure) console.log(`Seed ${seed}: ${failure}`);
  if (failure) failures++;
  if (seeds % 1000 === 0) console.log(describe());
}
console.log(Object.fromEntries(seedsByCase), describe());
process.exitCode = failures === 0 ? 0 : 1;
