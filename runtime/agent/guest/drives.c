// The root file system and the extra drives. Each is a stretch of the one block device, made a partition on request.
#include <fcntl.h>
#include <linux/blkpg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#include "agent.h"

#define DEVICE "/dev/vda"
#define DEVICE_WAIT_MS 10000
#define CLOSE_WAIT_MS 20000
#define NEW_ROOT "/image"
// <linux/fs.h> has them, but clashes with <sys/mount.h>.
#define FREEZE _IOWR('X', 119, int)
#define THAW _IOWR('X', 120, int)

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int device = -1;
static _Atomic dev_t root_device;
// The first is the root. One that is not mounted has no path.
static struct drive {
  char *_Atomic path;
  bool is_read_only;
} drives[MAX_DRIVES];

int open_block_device(void) {
  for (int waited_ms = 0; access(DEVICE, F_OK) < 0 && waited_ms < DEVICE_WAIT_MS; waited_ms++) usleep(1000);
  device = open(DEVICE, O_RDONLY | O_CLOEXEC);
  // A blank is restored over other bytes than it was booted with.
  return device < 0 ? -1 : ioctl(device, BLKFLSBUF);
}

static int add_partition(int number, uint64_t offset, uint64_t length) {
  struct blkpg_partition partition = {.start = offset, .length = length, .pno = number};
  struct blkpg_ioctl_arg request = {.op = BLKPG_ADD_PARTITION, .datalen = sizeof partition, .data = &partition};
  return outcome(ioctl(device, BLKPG, &request));
}

static int mount_partition(int number, const char *path, bool is_read_only) {
  char source[sizeof DEVICE + 10];
  snprintf(source, sizeof source, DEVICE "%d", number);
  int error = make_parents(path);
  if (!error && mkdir(path, 0755) < 0 && errno != EEXIST) error = errno;
  if (error) return error;
  // Access times, lazily zeroed inode tables and bitmaps read ahead would all be I/O that nobody asked for.
  unsigned long flags = MS_NOATIME | (is_read_only ? MS_RDONLY : 0);
  error = outcome(mount(source, path, "ext4", flags, "noinit_itable,no_prefetch_block_bitmaps"));
  // Linux before 5.13 does not read them ahead, and does not know the option.
  return error == EINVAL ? outcome(mount(source, path, "ext4", flags, "noinit_itable")) : error;
}

// The initrd's own mounts stay beneath, out of sight: an unmount would make every start wait for the kernel's RCU.
static int switch_root(void) {
  if (chdir(NEW_ROOT) < 0 || mount(".", "/", NULL, MS_MOVE, NULL) < 0 || chroot(".") < 0 || chdir("/") < 0) return errno;
  struct stat status;
  if (stat("/", &status) == 0) root_device = status.st_dev;
  mount_extras();
  return 0;
}

bool is_root_drive(dev_t other) { return other == root_device; }

// One that was mounted before is left as it is, so the host can ask for all of them after any restore.
int mount_drive(struct connection *c) {
  uint32_t index = take_u32(c);
  uint64_t offset = take_u64(c), length = take_u64(c);
  bool is_read_only = take_u32(c);
  const char *path = take_string(c);
  if (c->is_malformed || index >= MAX_DRIVES) return EPROTO;
  pthread_mutex_lock(&lock);
  int error = 0;
  if (!drives[index].path) {
    error = add_partition(index + 1, offset, length);
    if (!error) error = mount_partition(index + 1, index == 0 ? NEW_ROOT : path, is_read_only);
    if (!error && index == 0) error = switch_root();
    drives[index].is_read_only = is_read_only;
    if (!error) drives[index].path = strdup(path);
  }
  pthread_mutex_unlock(&lock);
  return error;
}

// The guest may have unmounted an extra drive, or removed its path.
static int for_writable_drives(int (*act)(const char *path)) {
  int error = act("/");
  for (struct drive *drive = drives + 1; !error && drive < drives + MAX_DRIVES; drive++) {
    if (drive->path && !drive->is_read_only) error = act(drive->path);
    if (error == EINVAL || error == ENOENT) error = 0;
  }
  return error;
}

static int sync_one(const char *path) {
  int folder = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
  if (folder < 0) return errno;
  int error = outcome(syncfs(folder));
  close(folder);
  return error;
}

static int remount(const char *path, unsigned long flags) {
  return outcome(mount(NULL, path, NULL, MS_REMOUNT | MS_NOATIME | flags, NULL));
}

// The kernel closes some files of dead processes a moment later.
static int close_one(const char *path) {
  int error;
  for (int waited_ms = 0; (error = remount(path, MS_RDONLY)) == EBUSY && waited_ms < CLOSE_WAIT_MS; waited_ms += 10)
    usleep(10000);
  return error;
}

static int reopen_one(const char *path) { return remount(path, 0); }

static int control(const char *path, unsigned long request, int if_done_already) {
  int folder = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
  if (folder < 0) return errno;
  int error = outcome(ioctl(folder, request, 0));
  close(folder);
  return error == if_done_already ? 0 : error;
}

static int freeze_one(const char *path) { return control(path, FREEZE, EBUSY); }
static int thaw_one(const char *path) { return control(path, THAW, EINVAL); }

int sync_drives(void) {
  // An extra drive may have been moved or covered, and only this finds it then. It reports no error.
  if (drives[1].path) sync();
  return for_writable_drives(sync_one);
}

// Another init would start again what is killed, so its drives are frozen instead, which leaves them as clean.
int close_drives(void) { return for_writable_drives(has_other_init() ? freeze_one : close_one); }
int reopen_drives(void) { return for_writable_drives(has_other_init() ? thaw_one : reopen_one); }
