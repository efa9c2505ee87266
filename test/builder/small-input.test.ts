// Small input must not cost much: it is refused at once, or its cost follows its size.
import { mkdirSync, writeFileSync } from 'node:fs';
import { dirname } from 'node:path';
import fc from 'fast-check';
import { describe, expect, it } from 'vitest';
import { describeMachine } from '../../builder/template/boot-template.js';
import { GiB, loadSettings, MiB, SnapyardError } from '../../core/index.js';
import { BlockAllocator } from '../../formats/ext4/allocator.js';
import { chooseGeometry } from '../../formats/ext4/geometry.js';
import { parseDockerArchiveManifest, parseManifest, parseOciConfig } from '../../formats/index.js';
import { keptKernelPath } from '../../runtime/kernel/boot-files.js';
import { file, tar, writeLayout } from '../support/images.js';
import { elfKernel } from '../support/kernel.js';
import { hasPrograms } from '../support/requirements.js';
import { scratchDir } from '../support/scratch.js';
import { buildDisk, diskOfLayers, savedAs } from './build-disk.js';
import { builderOf } from './build-recipe.js';

const json = (value: unknown) => Buffer.from(JSON.stringify(value));
const numbered = (count: number, text: (index: number) => string) => Array.from({ length: count }, (_, at) => text(at));

describe('a document with a long list of bad elements', () => {
  const holders = [
    (list: unknown) => parseOciConfig(json({ config: { Env: list } }), 'It'),
    (list: unknown) => parseOciConfig(json({ rootfs: { diff_ids: list } }), 'It'),
    (list: unknown) => parseManifest(json({ schemaVersion: 2, manifests: list }), 'It'),
    (list: unknown) => parseManifest(json({ schemaVersion: 2, layers: list }), 'It'),
    (list: unknown) => parseDockerArchiveManifest(json(list), 'It'),
  ];

  it.each(holders)('is refused before its 2,000,000 elements are read (%#)', (parse) => {
    expect(() => parse(new Array(2_000_000).fill(0))).toThrow('more than 1000000 values');
  });

  it('is refused in few words, whatever the list holds', () => {
    const element = fc.constantFrom(0, [], {}, { digest: 0 });
    const property = fc.property(
      fc.constantFrom(...holders),
      element,
      fc.constantFrom(1, 999, 150_000),
      (parse, bad, count) => {
        expect(() => parse(new Array(count).fill(bad))).toThrow(/^It is not valid.{0,300}$/);
      },
    );
    fc.assert(property, { seed: 1, numRuns: 40 });
  });
});

describe('data that passes --disk-size', () => {
  // The archive ends after the header, so any reading of the data would fail in another way.
  const huge = file('huge', '', { pax: { size: String(3 * GiB) } });
  const refusal = { code: 'disk-too-small', message: expect.stringMatching(/at least 307\d MiB/) };

  it('is refused before it is unpacked, with a lower bound', async () => {
    await expect(diskOfLayers([[file('a')], [huge]], { sizeBytes: 64 * MiB })).rejects.toMatchObject(refusal);
    const source = savedAs('root.tar', tar([file('etc/a'), huge]));
    await expect(buildDisk(source, { sizeBytes: 64 * MiB })).rejects.toMatchObject(refusal);
  });

  it('is taken when a later layer deletes it', async () => {
    const layers = [[file('d/small', 'x'), file('d/big', Buffer.alloc(90 * MiB))], [file('d/.wh.big')]];
    await builderOf().build({ source: writeLayout(scratchDir(), layers) }, { diskBytes: 8 * MiB });
  });
});

describe('a Dockerfile', () => {
  it.each([
    ['200 wide EXPOSE lines', numbered(200, () => 'EXPOSE 1-65535'), 'limit of 200000 exposed ports'],
    ['30,000 variables', [`ENV ${numbered(30_000, (at) => `V${at}=x`).join(' ')}`], 'limit of 10000 variables'],
    ['30,000 labels', [`LABEL ${numbered(30_000, (at) => `l${at}=x`).join(' ')}`], 'limit of 10000 labels'],
    [
      'one long value used often',
      [`ENV A=${'x'.repeat(100_000)}`, ...numbered(200, (at) => `ENV B${at}=$A`)],
      'characters',
    ],
    ['2,000 stages', numbered(2000, () => 'FROM scratch'), 'limit of 256 stages'],
    ['a long bad word', [`ENV A=1 ${'x'.repeat(MiB)}`], 'xxx'],
  ])('with %s is refused in few words', async (_name, lines, words) => {
    const error = await builderOf()
      .build(['FROM scratch', ...lines].join('\n'))
      .catch((thrown) => thrown);
    expect(error).toBeInstanceOf(SnapyardError);
    expect(error.message).toContain(words);
    expect(error.message.length).toBeLessThan(600);
  });

  it('may have as many lines as variables, labels and ports', async () => {
    const lines = numbered(9000, (at) => `ENV V${at}=$V${at - 1}\nLABEL l${at}=x\nEXPOSE ${at + 1}`);
    const { image, labels } = await builderOf().build(['FROM scratch', 'EXPOSE 1-65535', ...lines].join('\n'));
    expect([image?.env.length, Object.keys(labels!).length, image?.exposedPorts?.length]).toEqual([9000, 9000, 65_535]);
  });
});

it.each([1_000_000, 2_000_000])('leaves a free inode for each 16 KiB of the disk of %i files', (files) => {
  const { groupCount, inodesPerGroup, blockCount } = chooseGeometry({}, new BlockAllocator(), files, 0);
  expect(groupCount * inodesPerGroup - files).toBeGreaterThanOrEqual(Math.max(262_144, blockCount / 4));
});

it.runIf(hasPrograms('qemu-system-x86_64'))('keys a boot by the kept kernel, wherever it is kept', async () => {
  const machineWith = (kernel: string) => {
    const settings = loadSettings({}, { SNAPYARD_HOME: scratchDir() });
    const path = keptKernelPath(settings.dataDir);
    mkdirSync(dirname(path), { recursive: true });
    writeFileSync(path, elfKernel(`virtio_mmio virtio_blk virtio_net ext4 ${kernel}`));
    return describeMachine({ settings, work: {} });
  };
  expect(await machineWith('one')).toEqual(await machineWith('one'));
  expect(await machineWith('one')).not.toEqual(await machineWith('two'));
});
