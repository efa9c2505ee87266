// All that a guest does before it knows its disk.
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

void boot(void) {
  mkdir("/dev", 0755);
  mkdir("/proc", 0755);
  if (mount("dev", "/dev", "devtmpfs", 0, NULL) < 0) give_up("mount /dev");
  if (mount("proc", "/proc", "proc", 0, NULL) < 0) give_up("mount /proc");
  open_console();
  load_modules();
  write_name_files();
  if (open_block_device() < 0) give_up("open the block device");
  configure_network();
  make_device_nodes();
  offer_modules();
  serve_variables();
}
