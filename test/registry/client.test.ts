import { execFileSync } from 'node:child_process';
import { once } from 'node:events';
import { copyFileSync, mkdirSync, mkdtempSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { type AddressInfo, connect } from 'node:net';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import { afterAll, beforeAll, describe, expect, it, onTestFinished, vi } from 'vitest';
import { openRegistrySource, type RegistrySourceOptions } from '../../builder/sources/registry-source.js';
import { collect, configureLog, log, realWorld } from '../../core/index.js';
import { OCI_MEDIA_TYPES, ociDigest, parsePlatform } from '../../formats/index.js';
import { parseImageName } from '../../registry/image-name.js';
import { isOnUnlistedLocalPort } from '../../registry/index.js';
import { RegistryPuller } from '../../registry/puller.js';
import { RegistryPusher } from '../../registry/pusher.js';
import { type DockerRegistry, LOGIN, skopeo, startDockerRegistry } from '../support/docker-registry.js';
import { addBlob, addImage, writeIndex } from '../support/images.js';
import { type Exchange, startFront } from '../support/registry-front.js';
import { hasPrograms } from '../support/requirements.js';
import { scratchDir, seededBytes } from '../support/scratch.js';

const LAYERS = [1, 2, 3, 4, 5].map((seed) => seededBytes(seed, 300_000));
const DIGESTS = LAYERS.map(ociDigest);
const FIRST = { digest: DIGESTS[0]!, size: 300_000 };
const BASIC = `Basic ${btoa(`${LOGIN.username}:${LOGIN.password}`)}`;
const isLayer = (url = '') => DIGESTS.some((digest) => url.includes(digest));

describe.runIf(hasPrograms('docker-registry', 'skopeo', 'openssl'))('the registry client', () => {
  let directory: string;
  let registry: DockerRegistry;
  let locked: DockerRegistry;
  let tls: { cert: Buffer; key: Buffer };
  let caFile: string;
  let amd64Digest: string;
  let waitsMs: number[];

  beforeAll(async () => {
    directory = mkdtempSync(join(tmpdir(), 'snapyard-test-'));
    caFile = join(directory, 'own.crt');
    const key = join(directory, 'own.key');
    const subject = ['-subj', '/CN=tests', '-addext', 'subjectAltName=IP:127.0.0.1,DNS:registry.test'];
    const newKey = ['-newkey', 'ec', '-pkeyopt', 'ec_paramgen_curve:P-256', '-nodes', '-keyout', key];
    execFileSync('openssl', ['req', '-x509', ...newKey, ...subject, '-out', caFile], { stdio: 'ignore' });
    tls = { cert: readFileSync(caFile), key: readFileSync(key) };
    registry = await startDockerRegistry();
    locked = await startDockerRegistry({ needsLogin: true, tls: { certificate: caFile, key } });

    const layout = join(directory, 'layout');
    const manifests = ['unknown/unknown', 'linux/arm64', 'linux/amd64'].map((name) => {
      const layers = (name === 'linux/amd64' ? LAYERS : [LAYERS[1]!]).map((stored) => ({ stored, plain: stored }));
      return { ...addImage(layout, layers, {}, parsePlatform(name)), platform: parsePlatform(name) };
    });
    amd64Digest = manifests[2]!.digest;
    writeIndex(layout, { all: addBlob(layout, OCI_MEDIA_TYPES.index, { schemaVersion: 2, manifests }) });
    const source = `oci:${layout}:all`;
    await Promise.all([registry, locked].map((each) => each.fill(source, 'library/app:v1', '--all')));
  });

  afterAll(async () => {
    await Promise.all([registry, locked].map((each) => each?.[Symbol.asyncDispose]()));
    rmSync(directory, { recursive: true, force: true });
  });

  /** Retries take no time, and no name can lead off this machine. */
  function options({ settings, environment, ...rest }: Partial<RegistrySourceOptions> = {}): RegistrySourceOptions {
    waitsMs = [];
    return {
      settings: { registryMirrorsOnly: true, ...settings },
      environment: { DOCKER_CONFIG: directory, ...environment },
      platform: { os: 'linux', architecture: 'amd64' },
      stagingDir: scratchDir(),
      world: { ...realWorld, sleep: async (ms) => void waitsMs.push(ms) },
      ...rest,
    };
  }

  /** The digests of the bytes that came. */
  async function pull(name: string, changes?: Partial<RegistrySourceOptions>) {
    await using source = await openRegistrySource(name, options(changes));
    const digests: string[] = [];
    for (const layer of source.layers) digests.push(ociDigest(Buffer.concat(await collect(layer.open()))));
    return digests;
  }

  async function front(handle?: (exchange: Exchange) => unknown, serverTls?: Parameters<typeof startFront>[1]) {
    const server = await startFront(registry.host, serverTls);
    onTestFinished(async () => server[Symbol.asyncDispose]());
    if (handle) server.handle = handle;
    return Object.assign(server, { image: `${server.host}/library/app:v1` });
  }

  function dockerConfig(config: object | string) {
    const DOCKER_CONFIG = scratchDir();
    writeFileSync(join(DOCKER_CONFIG, 'config.json'), typeof config === 'string' ? config : JSON.stringify(config));
    return { DOCKER_CONFIG };
  }

  describe('names and platforms', () => {
    it('pulls by tag and by digest', async () => {
      expect(await pull(`docker://${registry.host}/library/app:v1`)).toEqual(DIGESTS);
      expect(await pull(`${registry.host}/library/app:ignored@${amd64Digest}`)).toEqual(DIGESTS);
    });

    it('picks a platform, and offers the others but not attestations', async () => {
      const on = (architecture: string) =>
        pull(`${registry.host}/library/app:v1`, { platform: { os: 'linux', architecture } });
      expect(await on('arm64')).toEqual([DIGESTS[1]]);
      await expect(on('riscv64')).rejects.toMatchObject({
        hint: expect.stringMatching(/: linux\/arm64, linux\/amd64\.$/),
      });
    });

    it('reports a missing tag as not found', async () => {
      await expect(pull(`${registry.host}/library/app:v2`)).rejects.toMatchObject({ kind: 'not-found' });
    });

    it('refuses a manifest that is not the one a digest names', async () => {
      const { host } = await front(({ forward }) => forward({ url: `/v2/library/app/manifests/${amd64Digest}` }));
      await expect(pull(`${host}/library/app@${DIGESTS[0]}`)).rejects.toMatchObject({ code: 'digest-mismatch' });
    });
  });

  describe('downloads', () => {
    it('fetches no layer until one is opened, and then several at once', async () => {
      const held: Exchange[] = [];
      const server = await front((exchange) => (isLayer(exchange.url) ? held.push(exchange) : exchange.forward()));
      const chosen = options();
      await using source = await openRegistrySource(server.image, chosen);
      expect([source.identity, held]).toEqual([amd64Digest, []]);
      const first = collect(source.layers[0]!.open());
      await vi.waitFor(() => expect(held).toHaveLength(4), 20_000);
      for (const { forward } of held) forward();
      expect(ociDigest(Buffer.concat(await first))).toBe(DIGESTS[0]);
      await vi.waitFor(() => expect(held).toHaveLength(5), 20_000);
      await source[Symbol.asyncDispose]();
      expect(readdirSync(chosen.stagingDir)).toEqual([]);
    });

    it('goes on from where a connection broke, however often', async () => {
      const server = await front(({ url, forward }) => forward(isLayer(url) ? { cutAfterBytes: 30_000 } : {}));
      expect(await pull(server.image)).toEqual(DIGESTS);
      expect(server.forwardedBytes).toBeLessThan(1.5 * 5 * 300_000);
    });

    it('resumes from a server that ignores Range, and takes no 200 for a range', async () => {
      const server = await front(({ request, url, forward }) => {
        const isFirstTry = request.headers.range === undefined;
        delete request.headers.range;
        forward(isLayer(url) && isFirstTry ? { cutAfterBytes: 100_000 } : {});
      });
      expect(await pull(server.image)).toEqual(DIGESTS);
      await using puller = new RegistryPuller(parseImageName(server.image), options());
      await expect(puller.readRange(FIRST, 10, 10)).rejects.toMatchObject({ code: 'range-ignored' });
    });

    it.each([
      ['bytes=0-999', true],
      ['bytes=101-999', false],
    ])('trusts Content-Range over what it asked for (%s)', async (range, succeeds) => {
      const server = await front(({ request, forward }) => {
        request.headers.range = range;
        forward();
      });
      await using puller = new RegistryPuller(parseImageName(server.image), options());
      const read = puller.readRange(FIRST, 100, 50);
      if (succeeds) expect(await read).toEqual(LAYERS[0]!.subarray(100, 150));
      else await expect(read).rejects.toMatchObject({ code: 'registry-wrong-range' });
    });

    it('asks again when a body stalls', async () => {
      let hasStalled = false;
      const server = await front(({ url, response, forward }) => {
        if (hasStalled || !url.includes(FIRST.digest)) return forward();
        hasStalled = true;
        response.writeHead(200).write(LAYERS[0]!.subarray(0, 1000));
      });
      expect(await pull(server.image, { stallMs: 500 })).toEqual(DIGESTS);
    });

    it('closes the connection of a body that is left unread', async () => {
      let closed: Promise<unknown> | undefined;
      const server = await front(({ response }) => {
        closed = once(response, 'close');
        response.writeHead(200).write('the first bytes of many');
      });
      await using puller = new RegistryPuller(parseImageName(server.image), options());
      for await (const _ of puller.download(FIRST)) break;
      await expect(closed).resolves.toBeDefined();
    });

    it('stops when it is interrupted', async () => {
      const interruption = new AbortController();
      const server = await front(() => interruption.abort());
      await expect(pull(server.image, { signal: interruption.signal })).rejects.toMatchObject({ name: 'AbortError' });
    });

    it('waits out rate limits and failures', async () => {
      const statuses = [429, 503, 502];
      const server = await front(({ forward, answer }) => {
        const status = statuses.shift();
        return status ? answer(status, status === 429 ? { 'retry-after': '3' } : {}) : forward();
      });
      expect(await pull(server.image)).toEqual(DIGESTS);
      expect(waitsMs).toEqual([3000, expect.any(Number), expect.any(Number)]);
    });

    it('gives up at once on a limit that lasts for hours', async () => {
      const body = JSON.stringify({ errors: [{ message: 'pull rate\u001b limit' }] });
      const server = await front(({ answer }) => answer(429, { 'retry-after': '21600' }, body));
      await expect(pull(server.image)).rejects.toMatchObject({
        kind: 'unavailable',
        message: expect.stringContaining('429, pull rate limit'),
        hint: expect.stringContaining('21600 s'),
      });
      expect(server.requests).toHaveLength(1);
    });
  });

  describe('credentials', () => {
    const pullLocked = (changes: Partial<RegistrySourceOptions>) =>
      pull(`${locked.host}/library/app:v1`, { settings: { registryCa: caFile }, ...changes });

    it('logs in with what is passed, or with what Docker stored', async () => {
      expect(await pullLocked({ credentials: LOGIN })).toEqual(DIGESTS);
      for (const key of [locked.host, `https://${locked.host}/v1/`, `${locked.host}/library`]) {
        const auths = { [`${locked.host}/lib`]: { auth: btoa('a:b') }, [key]: { auth: BASIC.slice(6) } };
        expect(await pullLocked({ environment: dockerConfig({ auths }) })).toEqual(DIGESTS);
      }
    });

    it.each([undefined, { ...LOGIN, password: 'wrong' }])('says how to log in (%#)', async (credentials) => {
      await expect(pullLocked({ credentials })).rejects.toMatchObject({
        code: 'registry-denied',
        hint: expect.stringContaining(`docker login ${locked.host}`),
      });
    });

    it('asks credential helpers', async () => {
      const PATH = scratchDir();
      const answer = JSON.stringify({ Username: LOGIN.username, Secret: LOGIN.password });
      const script = `#!/bin/sh\nread host\n[ "$1 $host" = "get ${locked.host}" ] && echo '${answer}'\n`;
      writeFileSync(join(PATH, 'docker-credential-vault'), script, { mode: 0o755 });
      for (const config of [
        { credsStore: 'vault' },
        { credsStore: 'absent', credHelpers: { [locked.host]: 'vault' } },
      ]) {
        expect(await pullLocked({ environment: { PATH, ...dockerConfig(config) } })).toEqual(DIGESTS);
      }
    });

    it('asks the helper again, once, when an expired login is answered with 403', async () => {
      const PATH = scratchDir();
      const script = `#!/bin/sh\necho >> ${PATH}/calls\nread secret < ${PATH}/secret\necho '{"Username":"AWS","Secret":"'$secret'"}'\n`;
      writeFileSync(join(PATH, 'docker-credential-ecr'), script, { mode: 0o755 });
      let valid = 'first';
      const server = await front(({ request: { headers }, answer, forward }) => {
        if (!headers.authorization) return answer(401, { 'www-authenticate': 'Basic realm="ecr"' });
        return headers.authorization === `Basic ${btoa(`AWS:${valid}`)}` ? forward() : answer(403);
      });
      const environment = { PATH, ...dockerConfig({ credsStore: 'ecr' }) };
      await using puller = new RegistryPuller(parseImageName(server.image), options({ environment }));
      for (valid of ['first', 'second']) {
        writeFileSync(join(PATH, 'secret'), `${valid}\n`);
        expect(await puller.readRange(FIRST, 0, 10)).toEqual(LAYERS[0]!.subarray(0, 10));
      }
      valid = 'revoked';
      await expect(puller.readRange(FIRST, 0, 10)).rejects.toMatchObject({ code: 'registry-denied' });
      expect(readFileSync(join(PATH, 'calls'), 'utf8')).toHaveLength(3);
    });

    it('pulls a public image although the configuration cannot be read', async () => {
      const DOCKER_CONFIG = scratchDir();
      mkdirSync(join(DOCKER_CONFIG, 'config.json'));
      const server = await front(({ url, request, response, forward }) => {
        if (url.startsWith('/token')) return response.end('{"token": "anonymous"}');
        if (request.headers.authorization) return forward();
        response.writeHead(401, { 'www-authenticate': 'Bearer realm="/token"' }).end();
      });
      const warn = vi.spyOn(log, 'warn').mockImplementation(() => {});
      onTestFinished(() => warn.mockRestore());
      expect(await pull(server.image, { environment: { DOCKER_CONFIG } })).toEqual(DIGESTS);
      expect(warn).toHaveBeenCalledWith(expect.stringContaining('config.json cannot be read'));
    });

    it('does not quote a broken configuration', async () => {
      await expect(pullLocked({ environment: dockerConfig('{"password": hunter2}') })).rejects.toThrow(
        /^(?!.*hunter2).*not a valid Docker configuration/,
      );
    });

    /** A registry that wants tokens from another host, and keeps its blobs on a third. */
    async function hostedRegistry() {
      const state = { token: 1, signature: 1, forms: [] as string[] };
      const tokens = await front(async ({ request, answer }) => {
        state.forms.push(await text(request));
        answer(
          200,
          {},
          JSON.stringify({ [request.method === 'POST' ? 'access_token' : 'token']: `token-${state.token}` }),
        );
      });
      const storage = await front(({ url, forward, answer }) => {
        if (url.endsWith(`?signature-${state.signature}`)) return forward({ url: url.split('?')[0] });
        answer(401, { 'www-authenticate': 'Basic realm="storage"' });
      });
      const server = await front(({ request, url, forward, answer }) => {
        if (request.headers.authorization !== `Bearer token-${state.token}`) {
          return answer(401, { 'www-authenticate': `Bearer realm="http://${tokens.host}/token",service="tests"` });
        }
        if (request.method === 'HEAD') return answer(405);
        if (!isLayer(url)) return forward();
        answer(307, { location: `http://${storage.host}${url}?signature-${state.signature}` });
      });
      return { state, tokens, storage, server };
    }

    it('gets one token, sends no credentials to where blobs are, and logs no secret', async () => {
      const { tokens, storage, server } = await hostedRegistry();
      const logged = vi.spyOn(process.stderr, 'write').mockReturnValue(true);
      configureLog({ level: 'debug', format: 'text' });
      onTestFinished(() => {
        configureLog({ level: 'warn', format: 'text' });
        logged.mockRestore();
      });
      expect(await pull(server.image, { credentials: LOGIN })).toEqual(DIGESTS);
      expect(tokens.requests.map(({ url, headers }) => [decodeURIComponent(url!), headers.authorization])).toEqual([
        ['/token?service=tests&scope=repository:library/app:pull', BASIC],
      ]);
      expect(storage.requests.map(({ headers }) => headers.authorization)).toEqual(DIGESTS.map(() => undefined));
      expect(logged.mock.calls.join()).toContain(storage.host);
      expect(logged.mock.calls.join()).not.toMatch(/sesame|token-1|signature|Basic/);
    });

    it('reuses a redirect, and renews it and the token once they expire', async () => {
      const { state, tokens, storage, server } = await hostedRegistry();
      await using puller = new RegistryPuller(parseImageName(server.image), options({ credentials: LOGIN }));
      await puller.readRange(FIRST, 0, 10);
      await puller.readRange(FIRST, 10, 10);
      expect(server.requests).toHaveLength(2);
      state.token++;
      state.signature++;
      const reads = await Promise.all([0, 1, 2].map((offset) => puller.readRange(FIRST, offset, 1)));
      expect(Buffer.concat(reads)).toEqual(LAYERS[0]!.subarray(0, 3));
      expect(tokens.requests).toHaveLength(2);
      expect(storage.requests.filter(({ headers }) => headers.authorization)).toEqual([]);
    });

    it('pulls in parallel with tokens that expire after one use', async () => {
      const { state, server } = await hostedRegistry();
      const { handle } = server;
      server.handle = (exchange) => {
        handle(exchange);
        if (exchange.response.statusCode !== 401) state.token++;
      };
      expect(await pull(server.image)).toEqual(DIGESTS);
    });

    it('stops when it is interrupted while it waits for a token', async () => {
      const { tokens, server } = await hostedRegistry();
      const interruption = new AbortController();
      tokens.handle = () => interruption.abort();
      const pulled = pull(server.image, { signal: interruption.signal, stallMs: 600_000 });
      await expect(pulled).rejects.toMatchObject({ name: 'AbortError' });
    });

    it('exchanges an identity token', async () => {
      const { state, server } = await hostedRegistry();
      const environment = dockerConfig({ auths: { [server.host]: { identitytoken: 'refresh-me' } } });
      expect(await pull(server.image, { environment })).toEqual(DIGESTS);
      expect(state.forms).toEqual([expect.stringContaining('grant_type=refresh_token&refresh_token=refresh-me')]);
    });

    it('pushes with a token, without HEAD, and after a failed upload', async () => {
      const { tokens, server } = await hostedRegistry();
      const { handle } = server;
      let hasFailed = false;
      server.handle = (exchange) => {
        if (hasFailed || exchange.request.method !== 'PUT') return handle(exchange);
        hasFailed = true;
        exchange.response.destroy();
      };
      await using pusher = new RegistryPusher(parseImageName(`${server.host}/pushed:v1`), options());
      const content = Buffer.from('{}');
      const config = { mediaType: 'application/vnd.oci.image.config.v1+json', digest: ociDigest(content), size: 2 };
      await pusher.putBlob(config, () => content);
      const manifest = JSON.stringify({ schemaVersion: 2, config, layers: [] });
      await pusher.putManifest(Buffer.from(manifest));
      expect(await skopeo('inspect', '--raw', '--tls-verify=false', `docker://${registry.host}/pushed:v1`)).toBe(
        manifest,
      );
      expect(decodeURIComponent(tokens.requests[0]!.url!)).toContain('repository:pushed:pull,push');
    });
  });

  describe('mirrors, certificates and proxies', () => {
    it('finds a short name on a mirror, which is not given the credentials of the registry', async () => {
      const wantsLogin = await front(({ answer }) => answer(401, { 'www-authenticate': 'Basic realm="mirror"' }));
      const registryMirrors = [wantsLogin, registry].map(({ host }) => ({ url: `http://${host}` }));
      expect(await pull('app:v1', { credentials: LOGIN, settings: { registryMirrors } })).toEqual(DIGESTS);
      expect(wantsLogin.requests.filter(({ headers }) => headers.authorization)).toEqual([]);
    });

    it('tells a mirror, and only a mirror, which registry is meant', async () => {
      const server = await front();
      const namespaces = () =>
        new Set(server.requests.splice(0).map(({ url = '' }) => new URLSearchParams(url.split('?')[1]).get('ns')));
      const registryMirrors = [{ registry: 'registry.test', url: `http://${server.host}` }];
      expect(await pull('registry.test/library/app:v1', { settings: { registryMirrors } })).toEqual(DIGESTS);
      expect(namespaces()).toEqual(new Set(['registry.test']));
      await pull(server.image);
      expect(namespaces()).toEqual(new Set([null]));
    });

    it("shows each of a registry's warnings once, and an error's code when it has no message", async () => {
      const warn = vi.spyOn(log, 'warn').mockImplementation(() => {});
      onTestFinished(() => warn.mockRestore());
      const server = await front(({ response, forward }) => {
        response.setHeader('warning', ['299 - "Use \\"v2\\""', '299 - "Old, too"']);
        forward();
      });
      await pull(server.image);
      expect(warn.mock.calls).toEqual([[`${server.host} says: Use "v2"`], [`${server.host} says: Old, too`]]);
      server.handle = ({ answer }) => answer(404, {}, '{"errors": [{"code": "NAME_UNKNOWN"}]}');
      await expect(pull(server.image)).rejects.toThrow('404, NAME_UNKNOWN');
    });

    it('finishes from the registry what a mirror began', async () => {
      const mirror = await front(({ request, url, forward, answer }) =>
        request.headers.range ? answer(503) : forward(isLayer(url) ? { cutAfterBytes: 100_000 } : {}),
      );
      const registryMirrors = [{ registry: registry.host, url: `http://${mirror.host}` }];
      const settings = { registryMirrors, registryMirrorsOnly: false };
      expect(await pull(`${registry.host}/library/app:v1`, { settings })).toEqual(DIGESTS);
      expect(mirror.forwardedBytes).toBeGreaterThan(100_000);
    });

    it('refuses an unknown authority, without falling back to HTTP', async () => {
      await expect(pull(`${locked.host}/library/app:v1`)).rejects.toMatchObject({ code: 'registry-certificate' });
      expect(waitsMs).toEqual([]);
    });

    it('takes an authority and a client certificate from certs.d', async () => {
      const server = await front(undefined, { ...tls, ca: tls.cert, requestCert: true });
      const DOCKER_CONFIG = scratchDir();
      const certificates = join(DOCKER_CONFIG, 'certs.d', server.host);
      mkdirSync(certificates, { recursive: true });
      copyFileSync(caFile, join(certificates, 'ca.crt'));
      await expect(pull(server.image, { environment: { DOCKER_CONFIG } })).rejects.toMatchObject({
        kind: 'unavailable',
      });
      writeFileSync(join(certificates, 'client.cert'), tls.cert);
      writeFileSync(join(certificates, 'client.key'), tls.key);
      expect(await pull(server.image, { environment: { DOCKER_CONFIG } })).toEqual(DIGESTS);
    });

    it('tunnels through a proxy, except to loopback', async () => {
      const server = await front(undefined, tls);
      const tunnels = new Set<string>();
      // Whatever is asked for, it connects to the front, so the name is never looked up.
      const proxy = createServer().on('connect', (request, socket) => {
        tunnels.add(`${request.url} ${request.headers['proxy-authorization']}`);
        const onward = connect(Number(server.host.split(':')[1]), '127.0.0.1');
        socket.write('HTTP/1.1 200 OK\r\n\r\n');
        socket
          .on('error', () => {})
          .pipe(onward.on('error', () => {}))
          .pipe(socket);
      });
      await once(proxy.listen(0, '127.0.0.1'), 'listening');
      onTestFinished(() => void proxy.close());
      const environment = { HTTPS_PROXY: `me:secret@127.0.0.1:${(proxy.address() as AddressInfo).port}` };
      const settings = { registryCa: caFile, registryMirrorsOnly: false };
      expect(await pull('registry.test/library/app:v1', { environment, settings })).toEqual(DIGESTS);
      expect(await pull(server.image, { environment, settings })).toEqual(DIGESTS);
      expect([...tunnels]).toEqual([`registry.test:443 Basic ${btoa('me:secret')}`]);
      expect(server.requests.filter(({ headers }) => headers['proxy-authorization'])).toEqual([]);
    });
  });
});

it('knows this machine by each of its spellings, without calling it', () => {
  const local = ['localhost', '127.0.0.2', '127.1', '0.0.0.0', '[::1]', '[::]', '[::ffff:7f00:1]', 'a.localhost'];
  const hosts = [...local, 'registry.example', 'localhost.example', '192.0.2.1'];
  expect(hosts.filter((host) => isOnUnlistedLocalPort(`${host}:5000/app`, {}))).toEqual(local);
  expect(isOnUnlistedLocalPort('0.0.0.0:5000/app', { insecureRegistries: ['0.0.0.0:5000'] })).toBe(false);
});
