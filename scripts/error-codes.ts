// Finds the code and the kind of every error that the source raises.
import { readdirSync, readFileSync } from 'node:fs';
import { type ESTree, parseSync, Visitor } from 'rolldown/utils';
import { type ErrorKind, EXIT_CODES, packagePath } from '../core/index.js';
import { FOLDERS } from './folders.mjs';

/** What makes an error, by name. The code is the first argument, or follows a status or a kind. */
const MAKERS = new Map<string, ErrorKind | 'status' | 'kind'>([
  ['badInput', 'bad-input'],
  ['notFound', 'not-found'],
  ['conflict', 'conflict'],
  ['damaged', 'damaged'],
  ['unavailable', 'unavailable'],
  ['tooBusy', 'unavailable'],
  ['TransientFailure', 'unavailable'],
  ['GuestError', 'bad-input'],
  ['HttpError', 'status'],
  ['SnapyardError', 'kind'],
]);

/** Codes that are put together at run time, with `*` for the part that varies. */
const COMPOSED_CODES: Record<string, string[]> = {
  'node-*': ['node-starting', 'node-draining', 'node-stopping'],
  '*-not-found': ['build-not-found', 'job-not-found'],
};

function sources(): Array<{ path: string; text: string }> {
  return FOLDERS.flatMap((folder) =>
    readdirSync(packagePath(folder), { recursive: true, encoding: 'utf8' })
      .filter((file) => file.endsWith('.ts'))
      .map((file) => ({ path: `${folder}/${file}`, text: readFileSync(packagePath(`${folder}/${file}`), 'utf8') })),
  );
}

/** Each code, with the exit statuses that it comes with. */
export function errorCodes(): Map<string, Set<string>> {
  const files = sources();
  const constants = files.flatMap(({ text }) => [...text.matchAll(/const ([A-Z_]+) = '([a-z\d-]+)'/g)]);
  const exitOfKind = new Map<string, number>(Object.entries(EXIT_CODES));
  const codes = new Map<string, Set<string>>();

  /** What an argument can be. A code that is only handed on gives nothing, as it is found where it is made. */
  function valuesOf(node: ESTree.Argument | undefined): string[] {
    if (node?.type === 'Literal') return [String(node.value)];
    if (node?.type === 'ConditionalExpression') return [node.consequent, node.alternate].flatMap(valuesOf);
    if (node?.type === 'Identifier') return constants.flatMap(([, name, code]) => (name === node.name && code) || []);
    if (node?.type !== 'TemplateLiteral') return [];
    const pattern = node.quasis.map(({ value }) => value.raw).join('*');
    return COMPOSED_CODES[pattern] ?? [pattern];
  }

  function add(code: string, kind: string): void {
    const exit = String(exitOfKind.get(kind) ?? 'Varies');
    // Linux's own names, such as ENOENT, are not listed one by one.
    if (!/^E[A-Z]+$/.test(code)) codes.set(code, (codes.get(code) ?? new Set<string>()).add(exit));
  }

  function visit({ callee, arguments: [first, second] }: ESTree.CallExpression | ESTree.NewExpression): void {
    const maker = callee.type === 'Identifier' && MAKERS.get(callee.name);
    if (!maker) return;
    const [lead = ''] = valuesOf(first);
    const kind = maker === 'kind' ? lead : maker !== 'status' ? maker : lead === '429' ? 'unavailable' : 'bad-input';
    for (const code of valuesOf(maker === 'kind' || maker === 'status' ? second : first)) add(code, kind);
  }

  const visitor = new Visitor({ CallExpression: visit, NewExpression: visit });
  for (const { path, text } of files) {
    visitor.visit(parseSync(path, text).program);
    // A reply that is written without an error has no kind, which a command takes for an outage.
    for (const [, code = ''] of text.matchAll(/error_code: '([a-z\d-]+)'/g)) add(code, 'unavailable');
  }
  return codes;
}
