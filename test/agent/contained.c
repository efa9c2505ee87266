// Stands in for boot.c and network.c, so that the agent runs without a VM: as the init of its own namespaces,
// on a tmpfs, listening on a Unix socket in the directory that it starts in.
#include <linux/capability.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <sys/un.h>
#include <unistd.h>

#include "../../runtime/agent/guest/agent.h"

static int listener;

void warn_about(const char *what) { perror(what); }

void give_up(const char *what) {
  perror(what);
  _exit(1);
}

static void must(int result) {
  if (result >= 0) return;
  perror("contained agent");
  _exit(1);
}

// The clock is the host's own.
static void give_up_the_clock(void) {
  struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
  struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3];
  must(syscall(SYS_capget, &header, sets));
  sets[0].effective = sets[0].permitted &= ~(1U << CAP_SYS_TIME);
  must(syscall(SYS_capset, &header, sets));
}

void boot(void) {
  struct sockaddr_un address = {.sun_family = AF_UNIX, .sun_path = "socket"};
  must(listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  must(bind(listener, (struct sockaddr *)&address, sizeof address));
  must(listen(listener, SOMAXCONN));
  must(mkdir("root", 0755));
  must(mount("root", "root", "tmpfs", 0, "mode=755,size=128m"));
  must(chroot("root"));
  must(chdir("/"));
  must(mkdir("/proc", 0755));
  must(mount("proc", "/proc", "proc", MS_RDONLY, NULL));
  must(mkdir("/dev", 0755));
  must(mknod("/dev/null", S_IFCHR | 0666, makedev(1, 3)));
  must(mknod("/dev/zero", S_IFCHR | 0666, makedev(1, 5)));
  must(mknod("/dev/ptmx", S_IFCHR | 0666, makedev(5, 2)));
  must(mkdir("/dev/pts", 0755));
  must(mount("devpts", "/dev/pts", "devpts", 0, "newinstance"));
  give_up_the_clock();
}

int listen_for_host(void) { return listener; }

int accept_host(int socket) { return accept4(socket, NULL, NULL, SOCK_CLOEXEC); }
