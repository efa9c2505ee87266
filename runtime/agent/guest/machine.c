// Requests about the guest as a whole.
#include <fcntl.h>
#include <linux/random.h>
#include <signal.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "agent.h"

#define MAX_SEED_BYTES 256
#define QUIESCE_WAIT_MS 20000

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

void tune(const char *path, const char *value) {
  int fd = open(path, O_WRONLY | O_CLOEXEC);
  if (fd < 0) return;
  write_all(fd, value, strlen(value));
  close(fd);
}

int hello(struct connection *c) {
  put_u32(c, PROTOCOL_MAGIC);
  put_u32(c, PROTOCOL_VERSION);
  return 0;
}

int set_clock(struct connection *c) {
  struct timespec now;
  now.tv_sec = take_u64(c);
  now.tv_nsec = take_u32(c);
  return c->is_malformed ? EPROTO : outcome(clock_settime(CLOCK_REALTIME, &now));
}

int reseed(struct connection *c) {
  // Kept open from the first call, before any disk, so that a restore works whatever the guest has done to /dev.
  static _Atomic int device = -1;
  size_t length;
  const uint8_t *seed = take_bytes(c, &length);
  if (length == 0 || length > MAX_SEED_BYTES) return EINVAL;
  if (device < 0) device = open("/dev/urandom", O_RDONLY | O_CLOEXEC);
  struct {
    int entropy_bits, length;
    uint8_t bytes[MAX_SEED_BYTES];
  } entropy = {.entropy_bits = length * 8, .length = length};
  memcpy(entropy.bytes, seed, length);
  if (ioctl(device, RNDADDENTROPY, &entropy) < 0) return errno;
  // Without this, clones would draw the same numbers until the kernel's next periodic reseed.
  return outcome(ioctl(device, RNDRESEEDCRNG));
}

int sync_disk(struct connection *c) {
  (void)c;
  return sync_drives();
}

static int kill_everything(void) {
  for (int waited_ms = 0; waited_ms < QUIESCE_WAIT_MS; waited_ms++) {
    kill(-1, SIGKILL);
    siginfo_t child;
    if (waitid(P_ALL, 0, &child, WEXITED | WNOHANG | WNOWAIT | __WALL) < 0) return 0;
    usleep(1000);
  }
  return EBUSY;
}

int quiesce(struct connection *c) {
  pthread_mutex_lock(&lock);
  int error = has_other_init() ? 0 : kill_everything();
  if (!error && !has_other_init()) unmount_extras();
  if (!error) error = close_drives();
  pthread_mutex_unlock(&lock);
  return error || has_other_init() ? error : sync_disk(c);
}

int reopen(struct connection *c) {
  bool is_bare = take_u32(c);
  pthread_mutex_lock(&lock);
  int error = reopen_drives();
  if (!error && is_bare) unmount_extras();
  if (!error && !is_bare) mount_extras();
  pthread_mutex_unlock(&lock);
  return error;
}
