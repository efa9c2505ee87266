// Requests that change the shape of the tree.
#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "agent.h"

// Bounds the stack and the descriptors that a removal uses. A path of PATH_MAX is no deeper.
#define MAX_DEPTH 2048

bool is_dot_entry(const char *name) { return strcmp(name, ".") == 0 || strcmp(name, "..") == 0; }

int make_parents(const char *path) {
  char parent[PATH_MAX];
  if (strlen(path) >= sizeof parent) return ENAMETOOLONG;
  strcpy(parent, path);
  for (char *slash = parent; *slash && (slash = strchr(slash + 1, '/')) && slash[strspn(slash, "/")];) {
    *slash = 0;
    if (mkdir(parent, 0755) < 0 && errno != EEXIST) return errno;
    *slash = '/';
  }
  return 0;
}

// Replies 1 when it made the directory. With parents, one that exists is no error.
int make_directory(struct connection *c) {
  uint32_t mode = take_u32(c), makes_parents = take_u32(c);
  const char *path = take_string(c);
  int error = outcome(mkdir(path, mode));
  if (error == ENOENT && makes_parents && (error = make_parents(path)) == 0) error = outcome(mkdir(path, mode));
  put_u32(c, error == 0);
  struct stat status;
  return error == EEXIST && makes_parents && stat(path, &status) == 0 && S_ISDIR(status.st_mode) ? 0 : error;
}

int rename_path(struct connection *c) {
  const char *from = take_string(c), *to = take_string(c);
  return outcome(rename(from, to));
}

static int remove_entry(int parent, const char *name, int depth_left);

static int remove_children(int parent, const char *name, int depth_left) {
  int fd = openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
  if (fd < 0) return errno;
  DIR *directory = fdopendir(fd);
  if (!directory) {
    close(fd);
    return ENOMEM;
  }
  int error = 0;
  for (struct dirent *entry; (!error || error == ENOENT) && (entry = readdir(directory));)
    if (!is_dot_entry(entry->d_name)) error = remove_entry(fd, entry->d_name, depth_left);
  closedir(directory);
  return error == ENOENT ? 0 : error;
}

// Trying rmdir first stops at the root and at mount points, which answer EBUSY, before anything in them is lost.
static int remove_entry(int parent, const char *name, int depth_left) {
  if (unlinkat(parent, name, 0) == 0) return 0;
  if (errno != EISDIR) return errno;
  if (unlinkat(parent, name, AT_REMOVEDIR) == 0) return 0;
  if (errno != ENOTEMPTY || depth_left == 0) return errno;
  int error = remove_children(parent, name, depth_left - 1);
  return error ? error : outcome(unlinkat(parent, name, AT_REMOVEDIR));
}

int remove_path(struct connection *c) {
  bool is_recursive = take_u32(c);
  const char *path = take_string(c);
  return remove_entry(AT_FDCWD, path, is_recursive ? MAX_DEPTH : 0);
}

int make_symlink(struct connection *c) {
  const char *target = take_string(c), *path = take_string(c);
  return outcome(symlink(target, path));
}

int make_link(struct connection *c) {
  const char *existing = take_string(c), *path = take_string(c);
  return outcome(link(existing, path));
}

int make_node(struct connection *c) {
  uint32_t mode = take_u32(c), major = take_u32(c), minor = take_u32(c);
  return outcome(mknod(take_string(c), mode, makedev(major, minor)));
}

int real_path(struct connection *c) {
  char resolved[PATH_MAX];
  if (!realpath(take_string(c), resolved)) return errno;
  put_string(c, resolved);
  return 0;
}
