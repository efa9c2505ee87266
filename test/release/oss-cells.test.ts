// oss-cells.json.gz has the objects that 0.2.0 left on Alibaba OSS. It is never made again.
import { existsSync, readFileSync, writeFileSync } from 'node:fs';
import { gunzipSync, gzipSync } from 'node:zlib';
import { expect, it } from 'vitest';
import { collect, MiB, packagePath } from '../../core/index.js';
import { AlibabaMock } from '../support/alibaba-mock.js';
import { ossBackend, prefixOf } from '../support/oss.js';

const ARCHIVE = packagePath('test/release/oss-cells.json.gz');
/** The second fills its log, and goes on in a continuation. */
const WRITES = {
  'short.cell': [Buffer.from('first'), Buffer.from('second')],
  'continued.cell': [Buffer.alloc(MiB, 'full'), Buffer.from('beyond')],
};

async function storeArchive(mock: AlibabaMock) {
  const location = mock.newLocation();
  const backend = ossBackend(mock, location);
  for (const [key, values] of Object.entries(WRITES)) {
    let version: string | undefined;
    for (const value of values) version = await backend.replaceCell(key, value, version);
  }
  const objects = [...mock.objects].map(([key, object]) => [
    key.slice(prefixOf(location).length),
    { ...object, bytes: object.bytes.toString('base64') },
  ]);
  writeFileSync(ARCHIVE, gzipSync(JSON.stringify(objects)), { flag: 'wx' });
}

it('reads and writes on in the logs of cells that 0.2.0 stored', async () => {
  await using mock = await AlibabaMock.start();
  if (process.env.RELEASE && !existsSync(ARCHIVE)) await storeArchive(mock);
  const location = mock.newLocation();
  for (const [key, object] of JSON.parse(gunzipSync(readFileSync(ARCHIVE)).toString()))
    mock.objects.set(prefixOf(location) + key, { ...object, bytes: Buffer.from(object.bytes, 'base64') });
  expect([...mock.objects.keys()].some((key) => key.includes('/.oss/cells/continued.cell/'))).toBe(true);

  const backend = ossBackend(mock, location);
  for (const [key, values] of Object.entries(WRITES)) {
    const cell = await backend.getCell(key);
    expect(cell?.bytes).toEqual(values[1]);
    expect(await collect(backend.list(key))).toMatchObject([{ key, size: values[1].length }]);
    await backend.replaceCell(key, Buffer.from('later'), cell?.version);
    expect(String((await backend.getCell(key))?.bytes)).toBe('later');
  }
});
