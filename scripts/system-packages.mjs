/** The Debian or Ubuntu package for each program that a task needs. */
const DEMO = {
  cc: 'build-essential',
  python3: 'python3',
  busybox: 'busybox-static',
  'qemu-system-x86_64': 'qemu-system-x86',
  fusermount3: 'fuse3',
  ip: 'iproute2',
  nft: 'nftables',
};

const TEST = {
  ...DEMO,
  curl: 'curl',
  e2fsck: 'e2fsprogs',
  lz4: 'lz4',
  xz: 'xz-utils',
  iptables: 'iptables',
  patch: 'patch',
  umoci: 'umoci',
  unshare: 'util-linux',
  buildah: 'buildah',
  skopeo: 'skopeo',
  'docker-registry': 'docker-registry',
  openssl: 'openssl',
  zstd: 'zstd',
  '/usr/share/python-wheels': 'python3-venv',
  chromium: 'chromium',
  shellcheck: 'shellcheck',
  strace: 'strace',
  'systemd-analyze': 'systemd',
};

const BENCH = {
  ...TEST,
  '/usr/bin/time': 'time',
  casync: 'casync',
  podman: 'podman',
  'qemu-img': 'qemu-utils',
  nbdkit: 'nbdkit',
  fio: 'fio',
};

export const SYSTEM_PACKAGES = { demo: DEMO, test: TEST, bench: BENCH };
