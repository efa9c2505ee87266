// The guest's init. Connections are served by other threads; this one collects exited processes.
#include <malloc.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "agent.h"

int main(int count, char **words) {
  if (count > 1 && strcmp(basename(words[0]), "modprobe") == 0) return run_as_modprobe(words + 1);
  if (getpid() != 1) {
    fputs("snapyard-agent runs only as the init of a guest.\n", stderr);
    return 2;
  }
  sigset_t all;
  sigfillset(&all);
  sigprocmask(SIG_SETMASK, &all, NULL);
  // Requests name exact modes. Commands get the usual mask back.
  umask(0);
  // A child shares this memory between taking a user's identity and exec, so nobody may trace it.
  prctl(PR_SET_DUMPABLE, 0);
  setrlimit(RLIMIT_NOFILE, &(struct rlimit){.rlim_cur = 65536, .rlim_max = 1048576});
#ifdef M_ARENA_MAX
  // One heap keeps what a restore touches on few pages.
  mallopt(M_ARENA_MAX, 1);
#endif
  boot();
  start_serving(listen_for_host());
  reap_forever();
}
