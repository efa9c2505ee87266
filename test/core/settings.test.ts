import { writeFileSync } from 'node:fs';
import { homedir } from 'node:os';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { findHome, GiB, loadSettings } from '../../core/index.js';
import { scratchDir } from '../support/scratch.js';

function homeWith(config: string | Buffer) {
  const home = scratchDir();
  writeFileSync(join(home, 'config.toml'), config);
  return { SNAPYARD_HOME: home };
}

test('a flag beats the environment, which beats the file, which beats the default', () => {
  const environment = homeWith('cache_size = "1G"');
  expect(loadSettings({}, homeWith('')).cacheSize).toBe(20 * GiB);
  expect(loadSettings({}, environment).cacheSize).toBe(GiB);
  expect(loadSettings({}, { ...environment, SNAPYARD_CACHE_SIZE: '2G' }).cacheSize).toBe(2 * GiB);
  expect(loadSettings({ cacheSize: '3G' }, { ...environment, SNAPYARD_CACHE_SIZE: '2G' }).cacheSize).toBe(3 * GiB);
});

test('a relative path in the file starts at the file', () => {
  const environment = homeWith('repo = "store"');
  expect(loadSettings({}, environment).repo).toBe(join(environment.SNAPYARD_HOME, 'store'));
});

test.each(['utf8', 'utf16le'] as const)('reads a file saved on Windows as %s', (encoding) => {
  expect(loadSettings({}, homeWith(Buffer.from('\ufeffcache_size = "1G"\r\n', encoding))).cacheSize).toBe(GiB);
});

test('reads big-endian UTF-16, and refuses a value whose bytes are not text', () => {
  const bigEndian = Buffer.from('\ufeffrepo = "/café"', 'utf16le').swap16();
  expect(loadSettings({}, homeWith(bigEndian)).repo).toBe('/café');
  expect(() => loadSettings({}, homeWith(Buffer.from('repo = "/café"', 'latin1')))).toThrow('not valid UTF-8');
});

test('names the setting and the place of a bad value', () => {
  expect(() => loadSettings({}, homeWith('cache_size = "lots"'))).toThrow(/cache_size in .*config.toml: "lots"/);
  expect(() => loadSettings({}, homeWith('cache_sise = "1G"'))).toThrow('unknown setting "cache_sise"');
});

test('does not quote a line that it cannot parse, which may hold a secret', () => {
  expect(() => loadSettings({}, homeWith('api_key = hunter2'))).toThrow(/^(?!.*hunter2).*line 1/s);
});

test.each(['s3:/bucket/prefix', 's3:host/bucket'])('does not take %s for a folder', (repo) => {
  expect(() => loadSettings({ repo }, homeWith(''))).toThrow('s3://');
});

test('a home that no shell has expanded is still under the home folder', () => {
  expect(findHome({ SNAPYARD_HOME: '~/yard' }).dataDir).toBe(join(homedir(), 'yard'));
});
