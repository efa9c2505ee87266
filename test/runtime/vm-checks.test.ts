import fc from 'fast-check';
import { describe, expect, it } from 'vitest';
import { ListedNode } from '../../client/index.js';
import { kvmCpuFeatures, missingFeatures } from '../../runtime/drivers/cpu-features.js';
import { whyKvmIsClosed } from '../../runtime/drivers/host-cpu.js';
import { checkCompatible, findMismatch, type VmmIdentity } from '../../runtime/drivers/identity.js';
import { checkMachineSize } from '../../runtime/drivers/machine-size.js';
import { commandLine } from '../../runtime/drivers/qemu/command-line.js';
import { machineFacts, restoreNeeds } from '../../runtime/machine/facts.js';
import { formatRange, parseRange } from '../../runtime/network/addresses.js';
import { answeredAddresses, parseQuery } from '../../runtime/network/dns-message.js';
import { allowsDomain, parseEgressRules } from '../../runtime/network/egress-policy.js';
import { egressScript } from '../../runtime/network/sandbox-firewall.js';
import { inBatches, totalBytes } from '../../runtime/system/write-ranges.js';

const SEEDED = { seed: 1, numRuns: 500 };

describe('a snapshot’s identity', () => {
  const ours: VmmIdentity = {
    vmm: 'firecracker',
    version: '1.16.1',
    snapshotFormat: '10.2.0',
    accelerator: 'kvm',
    architecture: 'x86_64',
    cpu: 'AuthenticAMD family 25 model 1',
    layout: 1,
  };

  it('is accepted from another release with the same or an older minor format', () => {
    expect(() => checkCompatible({ ...ours, version: '1.16.0', snapshotFormat: '10.0.0' }, ours)).not.toThrow();
  });

  it('is refused on a CPU of the same model that lacks a feature, unless either side does not list them', () => {
    const skylake = { ...ours, cpuFeatures: '1.0.ecx=f7fa3203 7.0.ecx=c' };
    const cascadeLake = { ...ours, cpuFeatures: '1.0.ecx=f7fa3203 7.0.ecx=80c 7.1.eax=0' };
    const recorded = restoreNeeds({ machine: machineFacts(cascadeLake, 1), resources: {} }).identity;
    expect(() => checkCompatible(recorded, skylake)).toThrow('lacks the CPUID bits 7.0.ecx=800,');
    expect(findMismatch(ListedNode.shape.identity.parse(recorded), skylake)).toBeDefined();
    for (const [stored, host] of [
      [skylake, cascadeLake],
      [ours, skylake],
      [cascadeLake, ours],
    ]) {
      expect(findMismatch(stored, host)).toBeUndefined();
    }
  });

  it.runIf(!whyKvmIsClosed())('lists what KVM offers on this host, which includes SSE2 and long mode', () => {
    const { cpuFeatures } = kvmCpuFeatures();
    expect(missingFeatures('1.0.edx=4000000 80000001.0.edx=20000000', cpuFeatures)).toEqual([]);
    expect(missingFeatures('1.0.edx=400', cpuFeatures)).toEqual(['1.0.edx=400']);
  });

  it.each([
    ['vmm', 'qemu'],
    ['snapshotFormat', '9.0.0'],
    ['snapshotFormat', '10.10.0'],
    ['accelerator', 'tcg'],
    ['architecture', 'aarch64'],
    ['cpu', 'GenuineIntel family 6 model 106'],
    ['layout', 77],
  ] as const)('is refused when %s is %s, naming both', (field, value) => {
    const namingBoth = new RegExp(`made by .*${value}.* this machine has .*${ours[field]}`);
    expect(() => checkCompatible({ ...ours, [field]: value }, ours)).toThrow(namingBoth);
  });
});

it.each([
  [0, 2 ** 28],
  [33, 2 ** 28],
  [1, 2 ** 20],
  [1, 2 ** 28 + 4096],
  [1, 2 ** 40],
])('refuses a machine of %d CPUs and %d bytes', (cpus, memoryBytes) => {
  expect(() => checkMachineSize({ cpus, memoryBytes })).toThrow('A guest cannot have');
});

it('does not let QEMU promise a guest that the pages it frees stay zeroed', () => {
  const options = commandLine({ accelerator: 'tcg' }, { cpus: 1, memoryBytes: 2 ** 28, network: { kind: 'tap' } });
  expect(options.find((option) => option?.startsWith('virtio-balloon'))).toContain('page-poison=off');
});

it('cuts ranges into batches that keep every byte, in order and within bounds', () => {
  const ranges = fc.array(fc.record({ offset: fc.nat(999), length: fc.nat(30) }));
  const bytesOf = (list: Array<{ offset: number; length: number }>) =>
    list.flatMap(({ offset, length }) => Array.from({ length }, (_, index) => offset + index));
  const bound = fc.integer({ min: 1, max: 20 });
  const property = fc.property(ranges, bound, bound, (list, maxBytes, maxCount) => {
    const batches = [...inBatches(list, maxBytes, maxCount)];
    expect(bytesOf(batches.flat())).toEqual(bytesOf(list));
    expect(batches.every((batch) => totalBytes(batch) <= maxBytes && batch.length <= maxCount)).toBe(true);
  });
  fc.assert(property, SEEDED);
});

describe('egress rules', () => {
  it.each(['1.2.3.4/33', '1.2.3', '01.2.3.4', '1.2.3.4\nflush ruleset', 'a b.test', '*', 'a.*.test', ''])(
    'refuse %j',
    (entry) => {
      expect(() => parseEgressRules({ allowOut: [entry] })).toThrow('cannot be in allowOut');
    },
  );

  it('refuse a denied domain, and too many entries', () => {
    expect(() => parseEgressRules({ denyOut: ['a.test'] })).toThrow('cannot be in denyOut');
    expect(() => parseEgressRules({ denyOut: Array(1025).fill('1.1.1.1') })).toThrow('more than 1024');
  });

  // Only the rules are read. Nothing is sent to these addresses.
  it.each(['168.63.129.16', '192.0.0.192', '100.100.100.200'])('never open the cloud service at %s', (address) => {
    const ranges = { links: parseRange('10.207.0.0/16'), denied: [], openPrivate: [parseRange('0.0.0.0/0')] };
    const script = egressScript(parseEgressRules({ allowOut: [address] }), ranges, []);
    expect(script.slice(0, script.indexOf('goto rules'))).toContain(`ip daddr ${address}/32 goto refuse`);
  });

  it('match whole labels of a domain, and reduce ranges to their prefix', () => {
    const policy = parseEgressRules({ allowOut: ['*.A.test', 'b.test.', '200.2.3.4/8'], denyOut: ['::/0'] });
    const names = ['x.y.a.test', 'b.test', 'a.test', 'xa.test', 'x.b.test'];
    expect(names.filter((name) => allowsDomain(policy, name))).toEqual(['x.y.a.test', 'b.test']);
    expect(policy.allowed.map(formatRange)).toEqual(['200.0.0.0/8']);
    expect(policy.deniesAll).toBe(false);
  });
});

describe('DNS messages', () => {
  const header = Buffer.from('000701000001000000000001', 'hex');
  const queryFor = (...labels: string[]) =>
    Buffer.concat([
      header,
      ...labels.map((label) => Buffer.from([label.length, ...Buffer.from(label)])),
      Buffer.from('0000010001', 'hex'),
    ]);

  it('lose whatever follows the question, and may not hide a dot in a label', () => {
    const question = parseQuery(Buffer.concat([queryFor('A', 'test'), Buffer.from('secret')]));
    expect(question?.name).toBe('a.test');
    expect(question?.query.includes('secret')).toBe(false);
    expect(parseQuery(queryFor('a.test'))).toBeUndefined();
  });

  it('are read without a throw, whatever their bytes', () => {
    const question = { name: 'a', query: queryFor('a') };
    const property = fc.property(fc.uint8Array({ max: 70, maxLength: 200 }), fc.nat(300), (noise, length) => {
      const message = Buffer.concat([header, noise]).subarray(0, length);
      expect(parseQuery(message)?.query.length ?? 0).toBeLessThanOrEqual(message.length);
      const reply = Buffer.concat([Buffer.from(question.query).fill(0xff, 6, 8), noise]);
      for (const address of answeredAddresses(question, reply)) expect(address).toMatch(/^\d+(\.\d+){3}$/);
    });
    fc.assert(property, SEEDED);
  });
});
