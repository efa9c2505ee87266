// What is mounted over the image's tree, and the mount points that had to be made for it.
#include <fcntl.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#include "agent.h"

#define INERT (MS_NOSUID | MS_NODEV | MS_NOEXEC)
#define COUNT(array) (sizeof(array) / sizeof *(array))

static struct extra {
  const char *path;
  const char *type; // NULL for a directory that only has to exist.
  unsigned long flags;
  const char *options;
  const char *source_file; // Set for a file that is bound over `path`.
  bool is_placeholder, is_mounted;
} extras[] = {
    {.path = "/proc", .type = "proc", .flags = INERT},
    {.path = "/sys", .type = "sysfs", .flags = INERT},
    {.path = "/sys/fs/cgroup", .type = "cgroup2", .flags = INERT},
    {.path = "/dev", .type = "devtmpfs", .flags = MS_NOSUID},
    {.path = "/dev/pts", .type = "devpts", .flags = MS_NOSUID | MS_NOEXEC, .options = "gid=5,mode=620,ptmxmode=666"},
    {.path = "/dev/shm", .type = "tmpfs", .flags = MS_NOSUID | MS_NODEV, .options = "mode=1777"},
    {.path = "/dev/mqueue", .type = "mqueue", .flags = INERT},
    {.path = "/etc"},
    {.path = "/etc/resolv.conf", .source_file = NAME_FILES_DIRECTORY "/resolv.conf"},
    {.path = "/etc/hosts", .source_file = NAME_FILES_DIRECTORY "/hosts"},
    {.path = "/etc/hostname", .source_file = NAME_FILES_DIRECTORY "/hostname"},
};

static const char *const DEVICE_LINKS[][2] = {
    {"/proc/self/fd", "/dev/fd"},
    {"/proc/self/fd/0", "/dev/stdin"},
    {"/proc/self/fd/1", "/dev/stdout"},
    {"/proc/self/fd/2", "/dev/stderr"},
};

// Images often make resolv.conf a link to nowhere. Mounting by descriptor covers the link itself.
static int bind_file(const struct extra *extra) {
  int target = open(extra->path, O_PATH | O_NOFOLLOW | O_CLOEXEC);
  if (target < 0) return -1;
  char by_descriptor[32];
  snprintf(by_descriptor, sizeof by_descriptor, "/proc/self/fd/%d", target);
  int result = mount(extra->source_file, by_descriptor, NULL, MS_BIND, NULL);
  close(target);
  return result;
}

void mount_extras(void) {
  for (struct extra *extra = extras; extra < extras + COUNT(extras); extra++) {
    if (extra->is_mounted) continue;
    int made = extra->source_file ? mknod(extra->path, S_IFREG | 0644, 0) : mkdir(extra->path, 0755);
    if (made == 0) extra->is_placeholder = true;
    if (!extra->type && !extra->source_file) continue;
    int result = extra->type ? mount(extra->type, extra->path, extra->type, extra->flags, extra->options)
                             : bind_file(extra);
    extra->is_mounted = result == 0;
    if (result < 0) dprintf(STDERR_FILENO, "snapyard-agent: cannot mount %s: %m\n", extra->path);
  }
  for (size_t index = 0; index < COUNT(DEVICE_LINKS); index++)
    if (symlink(DEVICE_LINKS[index][0], DEVICE_LINKS[index][1]) < 0 && errno != EEXIST) warn_about("link a device");
}

// A placeholder that has since been given content belongs to the tree, and stays.
static void remove_placeholder(const struct extra *extra) {
  struct stat status;
  if (!extra->source_file) rmdir(extra->path);
  else if (lstat(extra->path, &status) == 0 && status.st_size == 0) unlink(extra->path);
}

void unmount_extras(void) {
  for (size_t index = COUNT(extras); index-- > 0;) {
    struct extra *extra = &extras[index];
    // Commands may have stacked mounts of their own on ours.
    while (extra->is_mounted && umount2(extra->path, MNT_DETACH | (extra->source_file ? UMOUNT_NOFOLLOW : 0)) == 0) {}
    if (extra->is_placeholder) remove_placeholder(extra);
    extra->is_mounted = extra->is_placeholder = false;
  }
}

int mount_path(struct connection *c) {
  const char *source = take_string(c), *target = take_string(c), *options = take_string(c);
  if (c->is_malformed) return EPROTO;
  if (!*source) return outcome(mount("tmpfs", target, "tmpfs", MS_NOSUID | MS_NODEV, options));
  return outcome(mount(source, target, NULL, MS_BIND, NULL));
}

int remount_path(struct connection *c) {
  unsigned long flags = MS_BIND | MS_REMOUNT | (take_u32(c) ? MS_RDONLY : 0);
  const char *target = take_string(c);
  return c->is_malformed ? EPROTO : outcome(mount(NULL, target, NULL, flags, NULL));
}

int unmount_path(struct connection *c) {
  const char *target = take_string(c);
  return c->is_malformed ? EPROTO : outcome(umount2(target, MNT_DETACH));
}
