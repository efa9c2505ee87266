// The kernel's modules on demand. The kernel runs this program as its modprobe, which reads them from the block device.
#include <fcntl.h>
#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "agent.h"

#define MODPROBE NAME_FILES_DIRECTORY "/modprobe"
#define ARCHIVE_OFFSET (36ULL << 40)
#define ARCHIVE_MAGIC "SYMD\1\0\0\0"
#define PAGE_BYTES 4096
#define MAX_DEPTH 16
#define MISC_MAJOR 10

// Opening one loads its module. The modes are udev's.
static const struct {
  const char *path;
  int minor, mode;
} DEVICES[] = {
    {"/dev/fuse", 229, 0666},          {"/dev/net/tun", 200, 0666},       {"/dev/loop-control", 237, 0660},
    {"/dev/mapper/control", 236, 0600}, {"/dev/btrfs-control", 234, 0660}, {"/dev/autofs", 235, 0644},
    {"/dev/vhost-net", 238, 0660},      {"/dev/vhost-vsock", 241, 0660},
};

void make_device_nodes(void) {
  for (size_t index = 0; index < sizeof DEVICES / sizeof *DEVICES; index++) {
    make_parents(DEVICES[index].path);
    mknod(DEVICES[index].path, S_IFCHR, makedev(MISC_MAJOR, DEVICES[index].minor));
    chmod(DEVICES[index].path, DEVICES[index].mode);
  }
}

void offer_modules(void) {
  char program[32];
  snprintf(program, sizeof program, "/proc/%d/exe", getpid());
  unlink(MODPROBE);
  // A kernel without modules has no such setting.
  int setting = open("/proc/sys/kernel/modprobe", O_WRONLY | O_CLOEXEC);
  if (setting < 0) return;
  if (symlink(program, MODPROBE) < 0 || !write_all(setting, MODPROBE, strlen(MODPROBE))) warn_about("offer modules");
  close(setting);
}

// Past the page cache, where they would stay in every snapshot.
static char *read_archive(int device, uint64_t offset, uint64_t length) {
  size_t whole = (length + PAGE_BYTES - 1) / PAGE_BYTES * PAGE_BYTES;
  char *bytes = aligned_alloc(PAGE_BYTES, whole);
  if (bytes && pread(device, bytes, whole, ARCHIVE_OFFSET + offset) == (ssize_t)whole) return bytes;
  free(bytes);
  return NULL;
}

static bool is_loaded(const char *name) {
  char path[128];
  snprintf(path, sizeof path, "/sys/module/%s", name);
  return !strchr(name, '/') && access(path, F_OK) == 0;
}

static const char *next_text(const char *text) { return text + strlen(text) + 1; }

// Gives 0 if any module of that name or alias is loaded now. Where a need fails, the kernel refuses what needs it.
static int load(int device, const char *index, const char *name, const char *parameters, int depth) {
  int result = is_loaded(name) ? 0 : ENOENT;
  for (const char *pattern = index; *pattern && depth < MAX_DEPTH;) {
    const char *place = next_text(pattern), *need = next_text(place);
    bool is_wanted = fnmatch(pattern, name, 0) == 0;
    unsigned long long offset, length;
    bool is_module = is_wanted && sscanf(place, "%llu %llu", &offset, &length) == 2;
    if (is_module && is_loaded(name)) return 0;
    for (; *need; need = next_text(need)) {
      int error = is_wanted ? load(device, index, need, is_module ? "" : parameters, depth + 1) : ENOENT;
      if (is_wanted && !is_module && result != 0) result = error;
    }
    if (is_module) {
      char *bytes = read_archive(device, offset, length);
      result = bytes ? outcome(syscall(SYS_init_module, bytes, length, parameters)) : EIO;
      free(bytes);
      return result == EEXIST ? 0 : result;
    }
    pattern = need + 1;
  }
  return result;
}

// Takes names and NAME=VALUE parameters, and passes over options.
int run_as_modprobe(char **words) {
  int device = open("/dev/vda", O_RDONLY | O_DIRECT), status = 0;
  const uint64_t *header = (const uint64_t *)read_archive(device, 0, PAGE_BYTES);
  const char *index = header && memcmp(header, ARCHIVE_MAGIC, 8) == 0 ? read_archive(device, header[1], header[2]) : "";
  char parameters[4096] = "";
  for (char **word = words; *word; word++) {
    size_t used = strlen(parameters);
    if (**word != '-' && strchr(*word, '=')) snprintf(parameters + used, sizeof parameters - used, "%s ", *word);
  }
  for (char **word = words; *word; word++) {
    if (**word == '-' || strchr(*word, '=')) continue;
    for (char *dash; (dash = strchr(*word, '-'));) *dash = '_';
    int error = device < 0 ? EACCES : index ? load(device, index, *word, parameters, 0) : EIO;
    if (error) fprintf(stderr, "modprobe: cannot load %s: %s\n", *word, strerror(error));
    if (error) status = 1;
  }
  return status;
}
