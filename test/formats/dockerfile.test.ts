// biome-ignore-all lint/suspicious/noTemplateCurlyInString: these are a Dockerfile's variables
import { readFileSync } from 'node:fs';
import fc from 'fast-check';
import { describe, expect, it } from 'vitest';
import { SnapyardError } from '../../core/index.js';
import {
  expandText,
  expandWord,
  IgnoreRules,
  type Instruction,
  parseDockerfile,
  parseExecForm,
  parseFileMode,
  parsePairs,
  parsePathList,
} from '../../formats/index.js';
import { hasPublicData, publicDataPath } from '../support/requirements.js';

const parse = (text: string | Buffer) => parseDockerfile(Buffer.from(text), 'Dockerfile');

function argumentsOf({ keyword, text }: Instruction, escapeCharacter: string) {
  if (keyword === 'ENV' || keyword === 'LABEL') {
    return parsePairs(text, escapeCharacter).flatMap((pair) => [...pair, text.startsWith(`${pair[0]} `) ? '' : '=']);
  }
  return keyword === 'RUN' || keyword === 'CMD' ? (parseExecForm(text) ?? [text]) : parsePathList(text);
}

it
  .runIf(hasPublicData('dockerfiles'))
  .each(['env', 'escapes', 'escape', 'continueIndent', 'trailing-backslash', 'json', 'flags'])(
  "parses BuildKit's %s file as BuildKit does",
  (name) => {
    const read = (kind: string) => readFileSync(publicDataPath(`dockerfiles/buildkit-${name}.${kind}.txt`), 'utf8');
    const quoted = (text: string) => JSON.stringify(text).replace('\\u0000', '\\x00');
    const { instructions, escapeCharacter } = parse(read('Dockerfile'));
    const lines = instructions.map((instruction) => {
      const flags = instruction.flags.length > 0 ? [`[${instruction.flags.map(quoted).join(' ')}]`] : [];
      const words = [
        instruction.keyword.toLowerCase(),
        ...flags,
        ...argumentsOf(instruction, escapeCharacter).map(quoted),
      ];
      return `(${words.join(' ')})`;
    });
    expect(lines).toEqual(read('result').trim().split('\n'));
  },
);

describe('a Dockerfile', () => {
  const clean = 'FROM a\nRUN one \\\n  two\nCOPY <<EOF /é\n  text\nEOF\n';
  const meaning = (text: string | Buffer) => parse(text).instructions.map(({ line: _line, ...rest }) => rest);

  it.each([
    ['CRLF', clean.replaceAll('\n', '\r\n')],
    ['a byte order mark', `\ufeff${clean}`],
    ['UTF-16', Buffer.from(`\ufeff${clean}`, 'utf16le')],
    ['lower case', clean.replace(/FROM|RUN|COPY/g, (keyword) => keyword.toLowerCase())],
    ['comments inside a continuation', clean.replace('\\\n', '\\ \n  # why \\\n\n')],
    ['a comment in Latin-1', Buffer.concat([Buffer.from('# caf\xe9\n', 'latin1'), Buffer.from(clean)])],
  ])('with %s means what a clean one does', (_name, text) => {
    expect(meaning(text)).toEqual(meaning(clean));
  });

  it('has here-documents only where a shell would', () => {
    const { instructions } = parse('RUN a <<-"A" && b << B\n\t$x\n\tA\n# kept\nB\nRUN echo "<<C" $((1 << 2)) <<<d\n');
    expect(instructions.map(({ hereDocuments }) => hereDocuments)).toMatchObject([
      [
        { name: 'A', expands: false, content: '$x\n' },
        { name: 'B', expands: true, content: '# kept\n' },
      ],
      [],
    ]);
    expect(() => parse('FROM a\n\nRUN <<EOF\ntext\n')).toThrow('Dockerfile line 3: The here-document EOF does not end');
  });

  it('gives a result or a clear error, whatever it holds', () => {
    const piece = fc.constantFrom(...'RUN |ENV |\n|\\|"|\'|<<|E|${|$|}|:-|/|#|%|*|[|]|=|--| |a'.split('|'));
    const property = fc.property(fc.array(piece, { maxLength: 30, size: 'max' }), (pieces) => {
      try {
        for (const instruction of parse(pieces.join('')).instructions) {
          for (const word of argumentsOf(instruction, '\\')) expandWord(word, new Map([['a', 'a/a']]));
        }
        new IgnoreRules([pieces.join('')]).excludes(['a', 'E']);
      } catch (error) {
        if (!(error instanceof SnapyardError)) throw error;
      }
    });
    fc.assert(property, { seed: 1, numRuns: 3000 });
  });
});

describe('variables', () => {
  const variables = new Map(Object.entries({ v: '1.2.3', empty: '', space: 'a b' }));

  it.each([
    ['$v-${v}x$unset$', '1.2.3-1.2.3x$'],
    [`"$space" '$v' \\$v "\\n\\""`, 'a b $v $v \\n"'],
    ['${empty:-d}|${empty-d}|${unset-${v}}', 'd||1.2.3'],
    ['${empty:+p}|${empty+p}|${unset+p}', '|p|'],
    ['${v#*.}|${v##*.}|${v%.*}|${v%%.*}|${v#x}', '2.3|3|1.2|1|1.2.3'],
    ['${v/./-}|${v//./-}|${v//[12]}', '1-2.3|1-2-3|..3'],
  ])('in %s give %s', (word, expected) => {
    expect(expandWord(word, variables)).toBe(expected);
  });

  it('leave quotes alone in a here-document', () => {
    expect(expandText(`"$v" '$v' \\$v \\n`, variables)).toBe(`"1.2.3" '1.2.3' $v \\n`);
  });

  it.each(['"open', '${v', '${v:1}', '${unset:?needed}', '${u:-'.repeat(100)])('are refused in %.12s', (word) => {
    expect(() => expandWord(word, variables)).toThrow(SnapyardError);
  });
});

it('ignores what the last matching rule of .dockerignore says', () => {
  const rules = new IgnoreRules([
    '# *',
    ' /build/ ',
    '*.log',
    '**/tmp',
    'docs/**',
    '!docs/*/keep',
    '[a-c]?',
    './dot',
    '.',
  ]);
  const excluded = ['build/x', 'a.log', 'tmp', 'x/y/tmp/z', 'docs/a/b', 'bz', 'dot'];
  const kept = ['x/build', 'x/a.log', 'docs', 'docs/a/keep', 'docs/a/keep/x', 'dz', '# x'];
  expect([...excluded, ...kept].filter((path) => rules.excludes(path.split('/')))).toEqual(excluded);
  expect([['docs', 'a'], ['build']].map((names) => rules.mayKeepUnder(names))).toEqual([true, false]);
});

it('reads modes as chmod does', () => {
  const changed = (text: string, mode: number, isDirectory = false) =>
    parseFileMode(text)(mode, isDirectory).toString(8);
  expect([changed('0755', 0), changed('+x', 0o644), changed('go-r,u+s', 0o744)]).toEqual(['755', '755', '4700']);
  expect([changed('u=rwX,go=rX', 0o600), changed('u=rwX,go=rX', 0o600, true)]).toEqual(['644', '755']);
  expect(() => parseFileMode('888')).toThrow('not a file mode');
});
