import { expect, test } from 'vitest';
import { formatSize, GiB, MiB, parseDuration, parseReference, parseRefName, parseSize } from '../../core/index.js';

test.each([
  ['4096', 4096],
  ['512M', 512 * MiB],
  ['512mb', 512 * MiB],
  ['1.5 GiB', 1.5 * GiB],
  ['2g', 2 * GiB],
  ['10B', 10],
])('reads the size %s', (text, bytes) => {
  expect(parseSize(text)).toBe(bytes);
});

test.each(['', '-1', '1.5', '1,5G', 'G', '10X', '1e3', '99999999T'])('refuses the size "%s"', (text) => {
  expect(() => parseSize(text)).toThrow('is not a size');
});

test.each([
  ['0s', 0],
  ['90s', 90_000],
  ['1h30m', 5_400_000],
  ['7d', 604_800_000],
])('reads the duration %s', (text, ms) => {
  expect(parseDuration(text)).toBe(ms);
});

test.each(['', '15', '1w', '-1s', '5m later'])('refuses the duration "%s"', (text) => {
  expect(() => parseDuration(text)).toThrow('is not a duration');
});

test('prints sizes in powers of 1024', () => {
  expect([0, 1023, 1536, 3 * GiB].map(formatSize)).toEqual(['0 B', '1023 B', '1.5 KiB', '3.0 GiB']);
});

test('tells ids from names, and gives names the tag latest', () => {
  const id = '01936f3a-7c1e-7000-8000-0123456789ab';
  expect(parseReference(id.toUpperCase())).toEqual({ id });
  expect(parseReference('team/app')).toEqual({ name: 'team/app', tag: 'latest' });
  expect(() => parseRefName(id)).toThrow('shaped like a snapshot id');
});

test.each(['', 'Upper', '../x', 'a/../b', 'a//b', '/a', 'a/', 'a b', 'a:', 'a:b:c', 'a:../x', 'a\n', 'x'.repeat(201)])(
  'refuses the name %j',
  (text) => {
    expect(() => parseRefName(text)).toThrow(/not a valid/);
  },
);
