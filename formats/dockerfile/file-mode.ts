import { badInput, shortened } from '../../core/index.js';

const WHO: Record<string, number> = { u: 0o4700, g: 0o2070, o: 0o1007, a: 0o7777 };
const WHAT: Record<string, number> = { r: 0o444, w: 0o222, x: 0o111, s: 0o6000, t: 0o1000 };

export type ChangeMode = (mode: number, isDirectory: boolean) => number;

const bitsOf = (letters: string, table: Record<string, number>): number =>
  [...letters].reduce((bits, letter) => bits | (table[letter] ?? 0), 0);

/** Reads what chmod takes: `755`, `+x` or `u=rwX,go=rX`. */
export function parseFileMode(text: string): ChangeMode {
  if (/^0*[0-7]{1,4}$/.test(text)) return () => Number.parseInt(text, 8);
  const clauses = text.split(',').map((clause) => {
    const [, who, operator, what = ''] = /^([ugoa]*)([-+=])([rwxXst]*)$/.exec(clause) ?? [];
    if (operator !== undefined) return { mask: bitsOf(who || 'a', WHO), operator, what };
    throw badInput(
      'bad-mode',
      `${JSON.stringify(shortened(text))} is not a file mode.`,
      'Write one like 755 or u=rwX,go=rX.',
    );
  });
  return (original, isDirectory) =>
    clauses.reduce((mode, { mask, operator, what }) => {
      const bits = mask & bitsOf(isDirectory || mode & 0o111 ? what.replace('X', 'x') : what, WHAT);
      if (operator === '-') return mode & ~bits;
      return (operator === '=' ? mode & ~mask : mode) | bits;
    }, original);
}
