// Reads and sets what a file has besides its content. Only stat and chmod can follow a final link.
#include <fcntl.h>
#include <linux/limits.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/sysmacros.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "agent.h"

// Writes nothing when it fails.
int put_status(struct connection *c, int directory, const char *path, int flags) {
  struct stat status;
  if (fstatat(directory, path, &status, flags) < 0) return errno;
  char target[PATH_MAX];
  ssize_t length = S_ISLNK(status.st_mode) ? readlinkat(directory, path, target, sizeof target - 1) : 0;
  // Some links in /proc cannot be read.
  target[length > 0 ? length : 0] = 0;
  put_u32(c, status.st_mode);
  put_u32(c, status.st_uid);
  put_u32(c, status.st_gid);
  put_u32(c, status.st_nlink);
  put_u64(c, status.st_size);
  put_u64(c, status.st_mtim.tv_sec);
  put_u32(c, status.st_mtim.tv_nsec);
  put_u64(c, status.st_dev);
  put_u64(c, status.st_ino);
  put_u32(c, major(status.st_rdev));
  put_u32(c, minor(status.st_rdev));
  put_string(c, target);
  return 0;
}

int stat_path(struct connection *c) {
  bool follows = take_u32(c);
  return put_status(c, AT_FDCWD, take_string(c), follows ? 0 : AT_SYMLINK_NOFOLLOW);
}

int stat_file_system(struct connection *c) {
  struct statvfs status;
  if (statvfs(take_string(c), &status) < 0) return errno;
  put_u64(c, status.f_blocks * status.f_frsize);
  put_u64(c, status.f_bavail * status.f_frsize);
  return 0;
}

int set_mode(struct connection *c) {
  uint32_t mode = take_u32(c);
  return outcome(chmod(take_string(c), mode));
}

int set_owner(struct connection *c) {
  uint32_t uid = take_u32(c), gid = take_u32(c);
  return outcome(lchown(take_string(c), uid, gid));
}

int set_times(struct connection *c) {
  struct timespec times[2];
  for (int index = 0; index < 2; index++) {
    times[index].tv_sec = take_u64(c);
    times[index].tv_nsec = take_u32(c);
  }
  return outcome(utimensat(AT_FDCWD, take_string(c), times, AT_SYMLINK_NOFOLLOW));
}

int get_xattrs(struct connection *c) {
  const char *path = take_string(c);
  char names[XATTR_LIST_MAX], value[XATTR_SIZE_MAX];
  ssize_t names_length = llistxattr(path, names, sizeof names);
  if (names_length < 0) return errno == ENOTSUP ? 0 : errno;
  for (const char *name = names; name < names + names_length; name += strlen(name) + 1) {
    ssize_t length = lgetxattr(path, name, value, sizeof value);
    if (length < 0 && errno == ENODATA) continue;
    if (length < 0) return errno;
    if (c->output.length - c->frame_start > MAX_READ_BYTES) return E2BIG;
    put_string(c, name);
    put_bytes(c, value, length);
  }
  return 0;
}

int set_xattr(struct connection *c) {
  const char *path = take_string(c), *name = take_string(c);
  size_t length;
  const uint8_t *value = take_bytes(c, &length);
  return c->is_malformed ? EPROTO : outcome(lsetxattr(path, name, value, length, 0));
}

int remove_xattr(struct connection *c) {
  const char *path = take_string(c), *name = take_string(c);
  return outcome(lremovexattr(path, name));
}
