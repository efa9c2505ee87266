import { LOG_LEVELS } from '../log.js';
import { parseDuration, parseSize } from '../units.js';
import { LIMIT_SETTINGS } from './limit-settings.js';
import { hostList, mirrorList } from './registry-values.js';
import {
  count,
  listenAddress,
  oneOf,
  onOrOff,
  origin,
  originList,
  path,
  positiveCount,
  repositoryLocation,
  text,
  type ValueParser,
} from './values.js';

/**
 * One setting. Its key gives its other spellings: `cacheDir` is `--cache-dir`, `SNAPYARD_CACHE_DIR`,
 * and `cache_dir` in the file.
 */
export interface SettingDefinition<T> {
  parse: ValueParser<T>;
  description: string;
  /** The flag's value in help. Without it the flag is a switch. */
  placeholder?: string;
  /** Secrets have no flag, because other users can read a command line. */
  secret?: boolean;
  /** Only these commands have its flag, because another has one of that name. */
  commands?: readonly string[];
  /** Read when the setting's own variable is unset. */
  otherVariables?: readonly string[];
}

export const SETTING_DEFINITIONS = {
  repo: {
    parse: repositoryLocation,
    placeholder: 'REPO',
    description: 'the repository: a folder, or s3://bucket/prefix',
  },
  cacheDir: { parse: path, placeholder: 'DIR', description: 'the node cache' },
  cacheSize: {
    parse: parseSize,
    placeholder: 'SIZE',
    description: 'the most disk space that the cache may use (default: 20G)',
  },
  s3Endpoint: {
    parse: text,
    placeholder: 'URL',
    description: 'the S3 endpoint, when it is not AWS',
    otherVariables: ['AWS_ENDPOINT_URL_S3', 'AWS_ENDPOINT_URL'],
  },
  s3Region: { parse: text, placeholder: 'REGION', description: 'the S3 region', otherVariables: ['AWS_REGION'] },
  s3Profile: { parse: text, placeholder: 'PROFILE', description: 'the AWS profile', otherVariables: ['AWS_PROFILE'] },
  s3Addressing: {
    parse: oneOf(['path', 'virtual']),
    placeholder: 'STYLE',
    description: 'where the bucket goes in a request: path or virtual (the host name)',
  },
  s3Provider: {
    parse: oneOf(['generic', 'alibaba']),
    placeholder: 'KIND',
    description: 'generic or alibaba; by default, alibaba for an endpoint under aliyuncs.com',
  },
  compression: {
    parse: oneOf(['fast', 'small']),
    placeholder: 'KIND',
    description: 'fast or small; by default, small for import and copy only',
  },
  singleWriter: { parse: onOrOff, description: 'write to a store without conditional writes, as its only writer' },
  learn: {
    parse: onOrOff,
    placeholder: 'on|off',
    description: 'store what guests read as working sets; on by default',
  },

  registryMirrors: {
    parse: mirrorList,
    placeholder: 'LIST',
    description: 'mirrors to pull from first: [REGISTRY=]URL,...',
  },
  registryMirrorsOnly: { parse: onOrOff, description: 'pull only from mirrors and loopback registries' },
  registryCa: { parse: path, placeholder: 'FILE', description: 'more certificate authorities for registries, as PEM' },
  insecureRegistries: { parse: hostList, placeholder: 'LIST', description: 'registries that may use plain HTTP' },

  vmm: { parse: oneOf(['firecracker', 'qemu']), placeholder: 'VMM', description: 'firecracker or qemu' },
  accel: { parse: oneOf(['kvm', 'tcg']), placeholder: 'ACCEL', description: 'kvm, or tcg to force emulation' },
  firecracker: { parse: path, placeholder: 'FILE', description: 'the Firecracker program, when it is not on PATH' },
  firecrackerIo: {
    parse: oneOf(['async', 'sync']),
    placeholder: 'ENGINE',
    description: 'the block engine of guests that Firecracker boots: async where io_uring is allowed, or sync',
  },
  jailer: { parse: onOrOff, placeholder: 'on|off', description: 'jail Firecracker; on by default' },
  transport: {
    parse: oneOf(['fuse', 'ublk']),
    placeholder: 'KIND',
    description: 'how disks reach the VMM: fuse (the default) or ublk',
  },
  kernel: { parse: path, placeholder: 'FILE', description: 'the guest kernel, instead of the distribution’s' },
  network: { parse: oneOf(['tap', 'user']), placeholder: 'KIND', description: 'tap (needs root) or user' },
  linkRange: {
    parse: text,
    placeholder: 'CIDR',
    description: 'addresses for the links to sandboxes (default: 10.207.0.0/16)',
  },
  allowPrivate: { parse: text, placeholder: 'CIDR,...', description: 'private ranges that guests may reach' },
  denyOut: {
    parse: text,
    placeholder: 'CIDR,...',
    description: 'ranges that no guest reaches, whatever its own rules say',
    commands: ['serve', 'build', 'run'],
  },
  allowHost: {
    parse: listenAddress,
    placeholder: 'ADDRESS:PORT',
    description: 'one TCP port of this host that guests may call, at 10.0.2.2 (default: none)',
  },

  nodeId: { parse: text, placeholder: 'ID', description: 'this node’s name among those that share the repository' },
  maxSandboxes: {
    parse: count,
    placeholder: 'N',
    description: 'the most sandboxes that run at once on this node (default: 1024)',
  },
  maxMemory: {
    parse: parseSize,
    placeholder: 'SIZE',
    description: 'the most guest memory on this node (default: the host’s)',
  },
  admission: {
    parse: oneOf(['promised', 'used']),
    placeholder: 'KIND',
    description: 'which memory counts against --max-memory: promised (the default), or used',
  },
  memoryReserve: {
    parse: parseSize,
    placeholder: 'SIZE',
    description: 'with less available on the host, idle sandboxes are paused (default: a twentieth of its memory)',
  },
  reclaimAfter: {
    parse: parseDuration,
    placeholder: 'DURATION',
    description: 'how long a sandbox is idle before its page cache is taken back; 0 for never (default: 10s)',
  },
  cgroups: { parse: onOrOff, placeholder: 'on|off', description: 'give each sandbox a control group; on by default' },
  ...LIMIT_SETTINGS,
  stateReserve: {
    parse: parseSize,
    placeholder: 'SIZE',
    description:
      'space in the state directory that only pauses may use (default: 1.25 times the largest guest’s memory)',
  },
  warmPool: { parse: count, placeholder: 'N', description: 'VMMs kept waiting for each size of sandbox (default: 2)' },

  p2p: { parse: onOrOff, description: 'fetch from other nodes before the store; serve also offers what it has' },
  p2pSecret: { parse: text, secret: true, description: 'the secret that all nodes of the cluster share' },
  p2pPeers: {
    parse: hostList,
    placeholder: 'LIST',
    description: 'peers as HOST:PORT,..., instead of those in the repository',
  },
  p2pListen: {
    parse: listenAddress,
    placeholder: 'HOST:PORT',
    description: 'where serve listens for peers (default: a free port on the host of --listen)',
  },
  p2pAdvertise: {
    parse: text,
    placeholder: 'HOST[:PORT]',
    description: 'where peers reach this node (default: as in --p2p-listen)',
  },
  p2pUploadRate: {
    parse: parseSize,
    placeholder: 'SIZE',
    description: 'the most that is sent to peers in a second (default: 100M)',
  },

  listen: {
    parse: listenAddress,
    placeholder: 'HOST:PORT',
    description: 'where a server listens (default: 127.0.0.1, at 8000 for serve, 8080 for gateway, 9090 for scheduler)',
  },
  tlsCert: { parse: path, placeholder: 'FILE', description: 'serve HTTPS with this certificate chain, as PEM' },
  tlsKey: { parse: path, placeholder: 'FILE', description: 'the private key of that certificate, as PEM' },
  domain: { parse: text, placeholder: 'DOMAIN', description: 'guest ports are at PORT-ID.DOMAIN' },
  imageMetadataKey: {
    parse: text,
    placeholder: 'KEY',
    description: "a key in a create's metadata that names an image, to start from in the template's place",
  },
  rateLimit: {
    parse: count,
    placeholder: 'N',
    description: 'API requests a second for each key; 0 for no limit (default: 1000)',
  },
  maxBuilds: {
    parse: positiveCount,
    placeholder: 'N',
    description: 'the most builds that a daemon runs at once (default: 2)',
  },
  maxUploadSize: { parse: parseSize, placeholder: 'SIZE', description: 'the largest upload for a build (default: 4G)' },
  pausedTtl: {
    parse: parseDuration,
    placeholder: 'DURATION',
    description: 'remove a sandbox that has been paused this long, unless it has a time of its own (default: never)',
  },
  maxBuildTime: {
    parse: parseDuration,
    placeholder: 'DURATION',
    description: 'how long a build may run on a daemon (default: 24h)',
  },
  stopWait: {
    parse: parseDuration,
    placeholder: 'DURATION',
    description: 'how long a stop waits for commits (default: 30s)',
  },
  pruneInterval: { parse: parseDuration, placeholder: 'DURATION', description: 'have the daemon prune this often' },
  pruneKeepLast: { parse: positiveCount, placeholder: 'N', description: '--keep-last, for those prunes' },
  pruneOlderThan: { parse: parseDuration, placeholder: 'DURATION', description: '--older-than, for those prunes' },
  pruneMatch: { parse: text, placeholder: 'GLOB', description: '--match, for those prunes' },
  pruneGrace: { parse: parseDuration, placeholder: 'DURATION', description: '--grace, for those prunes' },

  schedulers: { parse: originList, placeholder: 'URL,...', description: 'every scheduler of the cluster to join' },
  clusterSecret: { parse: text, secret: true, description: 'the secret of all nodes, schedulers and gateways' },
  clusterCa: { parse: path, placeholder: 'FILE', description: 'more certificate authorities for those, as PEM' },
  advertise: {
    parse: origin,
    placeholder: 'URL',
    description: 'where the rest of the cluster reaches this node (default: as in --listen)',
  },
  nodeTimeout: {
    parse: parseDuration,
    placeholder: 'DURATION',
    description: 'the silence after which a node is dead (default: 30s)',
  },
  drainTimeout: {
    parse: parseDuration,
    placeholder: 'DURATION',
    description: 'how long a node drains before it stops (default: 60s)',
  },

  serverCa: { parse: path, placeholder: 'FILE', description: 'the certificates to trust for --server, as PEM' },
  server: { parse: text, placeholder: 'URL', description: 'the daemon or gateway to call' },
  apiKey: { parse: text, secret: true, description: 'the key for the HTTP API' },

  logLevel: { parse: oneOf(LOG_LEVELS), placeholder: 'LEVEL', description: LOG_LEVELS.join(', ') },
} as const satisfies Record<string, SettingDefinition<unknown>>;

export type SettingKey = keyof typeof SETTING_DEFINITIONS;
export type SettingValues = { [Key in SettingKey]?: ReturnType<(typeof SETTING_DEFINITIONS)[Key]['parse']> };

export function settingSpellings(key: string): { flag: string; variable: string; fileKey: string } {
  const fileKey = key.replace(/[A-Z]/g, (letter) => `_${letter.toLowerCase()}`);
  return { flag: `--${fileKey.replaceAll('_', '-')}`, variable: `SNAPYARD_${fileKey.toUpperCase()}`, fileKey };
}
