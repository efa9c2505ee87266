#!/busybox sh
# shellcheck shell=sh disable=SC2154
# The first process of a guest of in-guest.ts. /plan sets $layers, $output and $modules, and /command is what to run.
set -eu
trap 'reboot -f' EXIT
# shellcheck source=/dev/null
. /plan

/busybox mkdir -p /proc /host /scratch /new
# Busybox finds its own programs through /proc.
/busybox mount -t proc proc /proc
mount -t devtmpfs dev /dev
for module in /modules/*; do insmod "$module"; done
mount -t virtiofs host /host
mount -t ext4 /dev/vda /scratch
mkdir -m 755 /scratch/upper /scratch/work
mkdir -m 1777 /scratch/tmp
mount -t overlay -o "lowerdir=$layers,upperdir=/scratch/upper,workdir=/scratch/work" root /new

mount --bind /scratch/tmp /new/tmp
mount -t proc proc /new/proc
mount -t sysfs sys /new/sys
mount -t cgroup2 cgroup /new/sys/fs/cgroup
mount -t tmpfs -o mode=755 run /new/run
mkdir /dev/pts /dev/shm
mount -t devpts -o ptmxmode=666 pts /dev/pts
mount -t tmpfs shm /dev/shm
ln -s /proc/self/fd /dev/fd
ln -s fd/0 /dev/stdin
ln -s fd/1 /dev/stdout
ln -s fd/2 /dev/stderr
chmod 666 /dev/fuse
mount --rbind /dev /new/dev
if [ -n "$output" ]; then
  mkdir -p "/new$output"
  mount --bind /host/output "/new$output"
fi
ip link set lo up
hostname localhost

cp /busybox /command /new/run
ln -sf /run/busybox /new/usr/sbin/modprobe
# As the real root, so that the kernel finds modprobe, and the command may make namespaces.
# shellcheck disable=SC2016
exec switch_root /new /run/busybox sh -c '
  mkfifo /run/printed
  cat /run/printed >"$(echo /dev/vport*p1)" &
  (for name in $1; do modprobe "$name" || exit; done; exec /bin/sh /run/command) </dev/null >/run/printed 2>&1
  echo $? >"$(echo /dev/vport*p2)"
  # What the command left running would hold the pipe open.
  printer=$!
  (sleep 2; reboot -f) &
  wait $printer
  reboot -f
' init "$modules"
