import { execFileSync } from 'node:child_process';
import { describe, expect, it } from 'vitest';
import { argumentsAsAsked, keepingPath } from '../../server/traffic/envd/login-path.js';
import { writeFiles } from '../builder/build-recipe.js';
import { scratchDir } from '../support/scratch.js';

const PATH = "/opt/it's a venv/bin:/usr/bin:/bin";
const RESET = 'PATH=/usr/local/bin:/usr/bin:/bin:/usr/games';

function run(argv: string[], profile: string, input = '') {
  const HOME = writeFiles(scratchDir(), { '.profile': profile });
  const call = keepingPath({ argv, env: { PATH, HOME } });
  return execFileSync(call.argv[0], call.argv.slice(1), { env: call.env, input, encoding: 'utf8', stdio: 'pipe' });
}

describe.each(['/bin/bash', '/bin/sh'])('a login shell, %s,', (shell) => {
  it.each([
    [RESET, PATH],
    [`${RESET}; PATH=/conda/bin:$PATH:/snap/bin`, `/conda/bin:${PATH}:/snap/bin`],
    [`PATH="/first:${PATH}"`, `/first:${PATH}`],
    [`PATH="/usr/local/bin:${PATH}"`, PATH],
    // As conda's activate does, it looks at its arguments.
    [`${RESET}; [ $# = 0 ] && PATH=/active:$PATH`, `/active:${PATH}`],
  ])('keeps its PATH through the profile %s', (profile, expected) => {
    expect(run([shell, '-l', '-c', 'echo "$PATH" $# $0'], profile)).toBe(`${expected} 0 ${shell}\n`);
    expect(run([shell, '-i', '-l'], profile, 'echo "<$PATH>"; PATH=/own\necho "<$PATH>"\n').match(/<.*>/g)).toEqual([
      `<${expected}>`,
      '</own>',
    ]);
  });
});

it('shows a command as it was asked for, and leaves other programs alone', () => {
  const asked = ['/bin/bash', '-l', '-c', 'echo "$1"'];
  expect(argumentsAsAsked(keepingPath({ argv: asked, env: { PATH } }).argv)).toEqual(asked.slice(1));
  for (const argv of [
    ['/bin/ssh', '-l', '-c', 'x'],
    [...asked, 'name'],
  ])
    expect(keepingPath({ argv, env: { PATH } }).argv).toEqual(argv);
});

it('takes a $PATH that nothing has expanded for the usual folders', () => {
  const { argv, env } = keepingPath({ argv: ['/bin/sh', '-l', '-c', 'echo $PATH'], env: { PATH: '/opt/bin:$PATH' } });
  expect(execFileSync(argv[0], argv.slice(1), { env, encoding: 'utf8' })).toContain('/opt/bin:/usr/local/sbin:');
});
