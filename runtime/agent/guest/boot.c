// From the initrd to the image's root file system.
#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/reboot.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "agent.h"

#define ROOT_DEVICE "/dev/vda"
#define ROOT_DEVICE_WAIT_MS 10000
#define MODULE_INIT_COMPRESSED_FILE 4

void warn_about(const char *what) { dprintf(STDERR_FILENO, "snapyard-agent: cannot %s: %s\n", what, strerror(errno)); }

// A reboot ends the VMM, which is how the host learns of the failure at once.
void give_up(const char *what) {
  warn_about(what);
  reboot(RB_AUTOBOOT);
  _exit(1);
}

// Descriptors 0 to 2 must be taken, or a pipe would land on one.
static void open_console(void) {
  int console = open("/dev/console", O_RDWR | O_NOCTTY);
  if (console < 0) console = open("/dev/null", O_RDWR);
  for (int fd = 0; fd <= STDERR_FILENO; fd++) dup2(console, fd);
  if (console > STDERR_FILENO) close(console);
}

static void load_module(const char *name) {
  const char *extension = strrchr(name, '.');
  int flags = extension && strcmp(extension, ".ko") != 0 ? MODULE_INIT_COMPRESSED_FILE : 0;
  int fd = open(name, O_RDONLY | O_CLOEXEC);
  if (syscall(SYS_finit_module, fd, "", flags) < 0 && errno != EEXIST && errno != ENODEV)
    dprintf(STDERR_FILENO, "snapyard-agent: cannot load %s: %s\n", name, strerror(errno));
  close(fd);
  // The initrd's files would stay in memory, and so in every snapshot.
  unlink(name);
}

static void load_modules(void) {
  if (chdir("/modules") < 0) return;
  struct dirent **entries = NULL;
  int count = scandir(".", &entries, NULL, alphasort);
  for (int index = 0; index < count; index++) {
    if (entries[index]->d_name[0] != '.') load_module(entries[index]->d_name);
    free(entries[index]);
  }
  free(entries);
}

static void switch_root(void) {
  for (int waited_ms = 0; access(ROOT_DEVICE, F_OK) < 0 && waited_ms < ROOT_DEVICE_WAIT_MS; waited_ms++) usleep(1000);
  mkdir("/image", 0755);
  // Access times and lazily zeroed inode tables would both be writes that nobody asked for.
  if (mount(ROOT_DEVICE, "/image", "ext4", MS_NOATIME, "noinit_itable") < 0) give_up("mount " ROOT_DEVICE " as ext4");
  umount2("/dev", MNT_DETACH);
  if (chdir("/image") < 0 || mount(".", "/", NULL, MS_MOVE, NULL) < 0 || chroot(".") < 0 || chdir("/") < 0)
    give_up("switch to the root file system");
}

void boot(void) {
  mkdir("/dev", 0755);
  if (mount("dev", "/dev", "devtmpfs", 0, NULL) < 0) give_up("mount /dev");
  open_console();
  load_modules();
  write_name_files();
  switch_root();
  mount_extras();
  configure_network();
}
