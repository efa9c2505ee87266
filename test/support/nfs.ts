// The kernel's NFS server and two of its clients. It changes the whole machine, so it is only for a guest.
import { execFileSync } from 'node:child_process';
import { readFileSync } from 'node:fs';

export const NFS_PACKAGES = ['nfs-kernel-server'];
export const NFS_MODULES = ['nfsd', 'nfsv4', 'veth'];
export const NFS_MOUNTS = ['/mnt/client-1', '/mnt/client-2'] as const;

const SERVER = `
  mkdir -p /tmp/export /var/lib/nfs/v4recovery
  touch /var/lib/nfs/etab
  mount -t nfsd nfsd /proc/fs/nfsd
  exportfs -i -o rw,sync,fsid=0,no_root_squash,no_subtree_check 192.0.2.0/24:/tmp/export
  rpc.mountd -N 3
  rpc.nfsd -N 3 --grace-time 10 8
`;

// Mounts that share a network namespace are one client to the server, which then recalls no delegation between them.
const CLIENT = `
  ip netns add client-$1
  ip link add to-client-$1 type veth peer name to-server netns client-$1
  ip address add 192.0.2.$1 peer 192.0.2.1$1 dev to-client-$1
  ip link set to-client-$1 up
  ip -n client-$1 address add 192.0.2.1$1 peer 192.0.2.$1 dev to-server
  ip -n client-$1 link set to-server up
  mkdir -p $2
  nsenter --net=/run/netns/client-$1 unshare --uts sh -ec "
    hostname client-$1
    mount -t nfs -o vers=4.2,hard,nosharecache 192.0.2.$1:/ $2"
`;

function run(script: string, ...args: string[]): void {
  execFileSync('sh', ['-ec', script, 'sh', ...args], { stdio: ['ignore', 'ignore', 'inherit'], timeout: 120_000 });
}

/** Mounts one export at each of `NFS_MOUNTS`, with the default caching. Gives their lines of /proc/mounts. */
export function mountNfs(): string[] {
  run(SERVER);
  for (const [index, path] of NFS_MOUNTS.entries()) run(CLIENT, String(index + 1), path);
  return readFileSync('/proc/mounts', 'utf8').match(/^.* nfs4 .*$/gm) ?? [];
}

export function unmountNfs(): void {
  run('umount "$@"; rpc.nfsd 0', ...NFS_MOUNTS);
}
