// launcher USER GROUP PROGRAM...
//
// Runs a program as that user, also in that group, where they are not "-". Its attempts to punch holes in files
// succeed without doing anything.
//
// When a guest frees memory, QEMU first punches a hole in the memory file, even if it maps that file
// privately and clones share it. Only if that succeeds does it drop its own copy of the pages.
#include <fcntl.h>
#include <grp.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

int main(int count, char **arguments) {
  struct sock_filter steps[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_fallocate, 0, 3),
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[1])),
      BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, FALLOC_FL_PUNCH_HOLE, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | 0),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
  };
  struct sock_fprog filter = {sizeof steps / sizeof *steps, steps};
  if (count < 4) return 2;
  if (arguments[1][0] != '-') {
    uid_t user = strtoul(arguments[1], NULL, 10);
    gid_t group = strtoul(arguments[2], NULL, 10);
    if (setgroups(arguments[2][0] != '-', &group) != 0 || setgid(user) != 0 || setuid(user) != 0) {
      perror("cannot change its user");
      return 1;
    }
  }
  if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0 || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) != 0) {
    perror("cannot install a seccomp filter");
    return 1;
  }
  execv(arguments[3], arguments + 3);
  perror(arguments[3]);
  return 1;
}
