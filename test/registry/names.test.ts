import fc from 'fast-check';
import { describe, expect, it } from 'vitest';
import { isKind, loadSettings } from '../../core/index.js';
import { pullAddresses } from '../../registry/addresses.js';
import { parseChallenges } from '../../registry/challenge.js';
import { formatImageName, parseImageName } from '../../registry/image-name.js';
import { onwardUrl } from '../../registry/transport.js';
import { scratchDir } from '../support/scratch.js';

const DIGEST = `sha256:${'ab'.repeat(32)}`;

describe('image names', () => {
  it.each([
    ['python', 'docker.io/library/python:latest'],
    ['python:3.12', 'docker.io/library/python:3.12'],
    ['docker://python:3.12', 'docker.io/library/python:3.12'],
    ['team/app', 'docker.io/team/app:latest'],
    ['index.docker.io/python', 'docker.io/library/python:latest'],
    ['localhost/app', 'localhost/app:latest'],
    ['localhost:5000', 'docker.io/library/localhost:5000'],
    ['Registry/app', 'registry/app:latest'],
    ['registry:5000/a/b__c/d--e:V1.2', 'registry:5000/a/b__c/d--e:V1.2'],
    ['[::1]:5000/app', '[::1]:5000/app:latest'],
    [`registry.example/app@${DIGEST}`, `registry.example/app@${DIGEST}`],
    [`app:v1@${DIGEST}`, `docker.io/library/app:v1@${DIGEST}`],
  ])('reads %s as Docker does', (text, full) => {
    expect(formatImageName(parseImageName(text))).toBe(full);
  });

  it.each([
    '',
    'Python',
    'a//b',
    'a.b/../c',
    '../a',
    'a:',
    'a:-b',
    'a@sha256:12',
    'a b',
    'a.b:99999/c',
    'a.b/c?d',
    'http://a.b/c',
  ])('refuses %j', (text) => expect(() => parseImageName(text)).toThrow(/is not an image name/));

  it('does not repeat a password', () => {
    expect(() => parseImageName('docker://me:hunter2@registry.example/app')).toThrow(/^(?!.*hunter2).*password/);
  });

  it('gives a name that reads back the same, or a clear error, for any text', () => {
    const piece = fc.constantFrom('a', 'B', '0', '.', '..', '/', ':', '@', '_', '-', '%', 'localhost', DIGEST, '\n');
    const property = fc.property(fc.string({ unit: piece, maxLength: 9 }), (text) => {
      try {
        const name = parseImageName(text);
        expect(new URL(`https://${name.host}/v2/${name.path}`).pathname).toBe(`/v2/${name.path}`);
      } catch (error) {
        if (!isKind(error, 'bad-input')) throw error;
      }
    });
    fc.assert(property, { seed: 6, numRuns: 5000 });
  });
});

describe('where an image is looked for', () => {
  const bases = (image: string, flags: Record<string, string>) =>
    pullAddresses(parseImageName(image), loadSettings(flags, { SNAPYARD_HOME: scratchDir() })).map(
      ({ base, mayBePlain }) => `${base}${mayBePlain ? ' or plain' : ''}`,
    );

  it("asks a registry's own mirrors, in order, and then the registry", () => {
    const registryMirrors =
      'one.example, other.example=http://two.example/v2/proxy/, docker.io=https://three.example/hub';
    expect(bases('python', { registryMirrors })).toEqual([
      'https://one.example/v2/library/python/',
      'https://three.example/v2/hub/library/python/',
      'https://registry-1.docker.io/v2/library/python/',
    ]);
    expect(bases('other.example/app', { registryMirrors, registryMirrorsOnly: 'on' })).toEqual([
      'http://two.example/v2/proxy/app/',
    ]);
    expect(() => bases('python', { registryMirrorsOnly: 'on' })).toThrow(/has no mirror/);
    expect(() => bases('python', { registryMirrors: 'https://me:hunter2@one.example' })).toThrow(/^(?!.*hunter2)/);
  });

  it('allows plain HTTP only on loopback and where told to', () => {
    const insecureRegistries = 'lab.example:5000';
    const hosts = ['127.0.0.1:5000', 'lab.example:5000', 'lab.example', '127.0.0.1.example'];
    expect(hosts.map((host) => bases(`${host}/a`, { insecureRegistries })[0]?.endsWith('plain'))).toEqual([
      true,
      true,
      false,
      false,
    ]);
  });

  it.each(['http://other.example/', 'http://localhost/', 'file:///a', 'https://['])(
    'is not led from HTTPS to %s',
    (to) => {
      expect(() => onwardUrl(new URL('https://registry.example/'), to)).toThrow(/not over HTTPS/);
    },
  );
});

describe('authentication challenges', () => {
  it('reads several, with commas and escapes inside quotes', () => {
    const header =
      'Basic realm="a \\"b\\"", BEARER Realm="https://t.example/",scope="repository:a:pull,push", service=s';
    expect(parseChallenges(header).map(({ scheme, parameters }) => [scheme, Object.fromEntries(parameters)])).toEqual([
      ['basic', { realm: 'a "b"' }],
      ['bearer', { realm: 'https://t.example/', scope: 'repository:a:pull,push', service: 's' }],
    ]);
  });

  it('reads back any quoted value', () => {
    const property = fc.property(fc.string(), (value) => {
      const [challenge] = parseChallenges(`Bearer realm="${value.replace(/["\\]/g, '\\$&')}",a=b`);
      expect([...challenge!.parameters.values()]).toEqual([value, 'b']);
    });
    fc.assert(property, { seed: 6, numRuns: 500 });
  });
});
