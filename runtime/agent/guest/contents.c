// Open files and directories. The host picks each handle's number, so it need not wait for a reply to use it.
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "agent.h"

// Small enough that the reply fits a frame even when every entry is a link with the longest target.
#define LISTING_BYTES (16 << 10)

struct kernel_entry {
  uint64_t inode, offset;
  uint16_t length;
  uint8_t type;
  char name[];
};

static int take_handle(struct connection *c) {
  uint32_t slot = take_u32(c);
  return slot < MAX_HANDLES ? c->handles[slot] : -1;
}

// O_NONBLOCK keeps a FIFO or a terminal from holding the connection for ever.
static int open_path(const char *path, enum open_mode how, mode_t mode) {
  static const int FLAGS[] = {
      [OPEN_READ] = O_RDONLY,
      [OPEN_DIRECTORY] = O_RDONLY | O_DIRECTORY,
      [OPEN_TRUNCATE] = O_WRONLY | O_CREAT | O_TRUNC,
      [OPEN_REPLACE] = O_WRONLY | O_CREAT | O_EXCL,
  };
  int flags = FLAGS[how] | O_NONBLOCK | O_NOCTTY | O_CLOEXEC, fd = open(path, flags, mode);
  if (fd >= 0 || how != OPEN_REPLACE || errno != EEXIST) return fd;
  if (unlink(path) == 0) return open(path, flags, mode);
  // A mount point such as /etc/hosts cannot be replaced, only rewritten.
  return errno == EBUSY ? open_path(path, OPEN_TRUNCATE, mode) : -1;
}

int open_handle(struct connection *c) {
  uint32_t slot = take_u32(c), how = take_u32(c), mode = take_u32(c), makes_parents = take_u32(c);
  const char *path = take_string(c);
  if (c->is_malformed || slot >= MAX_HANDLES || how > OPEN_REPLACE) return EPROTO;
  if (c->handles[slot] >= 0) close(c->handles[slot]);
  int fd = open_path(path, how, mode);
  if (fd < 0 && errno == ENOENT && makes_parents && (errno = make_parents(path)) == 0) fd = open_path(path, how, mode);
  c->handles[slot] = fd;
  return fd < 0 ? errno : put_status(c, fd, "", AT_EMPTY_PATH);
}

// A reply shorter than what was asked for means the end of the file.
int read_handle(struct connection *c) {
  int fd = take_handle(c);
  size_t wanted = take_u32(c), filled = 0;
  if (wanted > MAX_READ_BYTES) return EPROTO;
  uint8_t *bytes = put_space(c, wanted);
  if (!bytes) return HANG_UP;
  while (filled < wanted) {
    ssize_t count = read(fd, bytes + filled, wanted - filled);
    if (count < 0 && errno != EAGAIN) return errno;
    if (count <= 0) break;
    filled += count;
  }
  c->output.length -= wanted - filled;
  return 0;
}

// An empty reply means the end of the directory.
int read_directory(struct connection *c) {
  int fd = take_handle(c);
  _Alignas(struct kernel_entry) uint8_t listing[LISTING_BYTES];
  for (size_t start = c->output.length; c->output.length == start && !c->is_broken;) {
    long length = syscall(SYS_getdents64, fd, listing, sizeof listing);
    if (length <= 0) return outcome(length);
    for (long at = 0; at < length;) {
      const struct kernel_entry *entry = (const struct kernel_entry *)(listing + at);
      at += entry->length;
      if (is_dot_entry(entry->name)) continue;
      int error = put_status(c, fd, entry->name, AT_SYMLINK_NOFOLLOW);
      if (!error) put_string(c, entry->name);
      else if (error != ENOENT) return error;
    }
  }
  return 0;
}

int write_handle(struct connection *c) {
  int fd = take_handle(c);
  size_t length;
  const uint8_t *bytes = take_bytes(c, &length);
  if (c->is_malformed) return EPROTO;
  return write_all(fd, bytes, length) ? 0 : errno;
}

int seek_handle(struct connection *c) {
  int fd = take_handle(c);
  return outcome(lseek(fd, take_u64(c), SEEK_SET));
}

int close_handle(struct connection *c) {
  uint32_t slot = take_u32(c);
  if (slot >= MAX_HANDLES) return EPROTO;
  int fd = c->handles[slot];
  c->handles[slot] = -1;
  return fd < 0 ? 0 : outcome(close(fd));
}
