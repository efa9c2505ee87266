// `npm run test:guest`: runs test files under Debian's 6.12 kernel.
import { execFileSync } from 'node:child_process';
import { Command, InvalidArgumentError } from 'commander';
import { errorMessage } from '../core/index.js';
import { runTestsInGuest } from '../test/support/in-guest.js';

interface Flags {
  modprobe?: string[];
  packages?: string[];
  env?: Record<string, string>;
  minutes: number;
  build: boolean;
}

function parseMinutes(text: string): number {
  if (!/^[1-9]\d{0,3}$/.test(text)) throw new InvalidArgumentError('Give a whole number from 1 to 9999.');
  return Number(text);
}

function addVariable(text: string, earlier: Record<string, string> = {}): Record<string, string> {
  const [, name, value = ''] = /^([A-Z_]\w*)=(.*)$/is.exec(text) ?? [];
  if (name === undefined) throw new InvalidArgumentError('Write NAME=VALUE.');
  return { ...earlier, [name]: value };
}

const command = new Command('npm run test:guest --')
  .argument('<files...>', "test files, and after them any of vitest's flags")
  .option('--modprobe <names>', 'kernel modules to load, with commas between', (text) => text.split(','))
  .option('--packages <names>', "Debian's packages to add, with commas between", (text) => text.split(','))
  .option('--env <NAME=VALUE>', 'a variable for the tests; may be repeated', addVariable)
  .option('--minutes <number>', 'the time after which the guest is ended', parseMinutes, 30)
  .option('--no-build', 'use dist/ as it is')
  .passThroughOptions()
  .parse();
const { modprobe: modules, packages, env: environment, minutes, build } = command.opts<Flags>();

try {
  if (build) execFileSync(process.execPath, ['scripts/build.mjs', '--no-types'], { stdio: 'inherit' });
  const options = { modules, packages, environment, timeoutMs: minutes * 60_000 };
  process.exitCode = await runTestsInGuest(command.args, options);
} catch (error) {
  console.error(`error: ${errorMessage(error)}`);
  process.exitCode = 1;
}
