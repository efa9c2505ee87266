// Gives process 1 to the image's own init. The agent goes on in a child, with the same connection.
#include <fcntl.h>
#include <signal.h>
#include <sys/stat.h>
#include <unistd.h>

#include "process.h"

static void *reap(void *unused) {
  (void)unused;
  reap_forever();
}

bool has_other_init(void) { return getpid() != 1; }

// The kernel never kills process 1 for lack of memory. A command must not inherit that.
void set_oom_score(const char *score) { tune("/proc/self/oom_score_adj", score); }

static int become_init(const char *path) {
  sigset_t none, before;
  sigemptyset(&none);
  // The other threads still block them, and end with the exec.
  pthread_sigmask(SIG_SETMASK, &none, &before);
  mode_t mask = umask(022);
  char *environment[] = {"HOME=/", "TERM=linux", DEFAULT_PATH, NULL};
  execve(path, (char *[]){(char *)path, NULL}, environment);
  int error = errno;
  umask(mask);
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  return error;
}

int start_init(struct connection *c) {
  const char *path = take_string(c);
  if (c->is_malformed) return EPROTO;
  if (has_other_init() || processes) return EBUSY;
  int executed[2];
  if (pipe2(executed, O_CLOEXEC) < 0) return errno;
  // Only this thread lives on in the child, so no other may hold a lock.
  pthread_mutex_lock(&processes_lock);
  pthread_mutex_lock(&connections_lock);
  pid_t agent = fork();
  int error = outcome(agent);
  pthread_mutex_unlock(&connections_lock);
  pthread_mutex_unlock(&processes_lock);
  if (agent > 0) {
    error = become_init(path);
    kill(agent, SIGKILL);
  }
  close(executed[1]);
  // The child waits here until the exec has closed the pipe.
  if (agent == 0 && read(executed[0], &(char){0}, 1) < 0) error = errno;
  close(executed[0]);
  if (agent != 0) return error;

  setsid();
  set_oom_score("-1000");
  offer_modules();
  pthread_t reaper;
  if (!start_thread(&reaper, reap, NULL)) give_up("go on beside the init");
  serve_variables();
  start_spare_threads();
  return 0;
}
