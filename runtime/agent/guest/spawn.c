// Starts a command. vfork copies no page tables, which keeps the first command after a restore cheap.
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "process.h"

#define DEFAULT_VARIABLES 4

struct launch {
  struct process *process;
  struct user user;
  const char *directory;
  const char **argv, **environment;
  char home_variable[520], user_variable[72], login_variable[72];
  int stdio[3];
  volatile int error; // Written by the child, which shares this memory.
  volatile enum step failed_step;
};

static const char **take_strings(struct connection *c, size_t spare) {
  size_t count = take_u32(c);
  if (count > c->frame_end - c->cursor) return NULL;
  const char **strings = calloc(count + spare + 1, sizeof *strings);
  for (size_t index = 0; strings && index < count; index++) strings[index] = take_string(c);
  return strings;
}

// Adds `NAME=value` unless NAME is set, and gives the value that holds.
static const char *set_default(const char **environment, const char *variable) {
  size_t prefix = strcspn(variable, "=") + 1;
  while (*environment && strncmp(*environment, variable, prefix) != 0) environment++;
  if (!*environment) *environment = variable;
  return *environment + prefix;
}

static void add_user_variables(struct launch *l) {
  set_default(l->environment, strcat(strcpy(l->home_variable, "HOME="), l->user.home));
  if (!(l->process->flags & SPAWN_LOGIN) || !*l->user.name) return;
  set_default(l->environment, strcat(strcpy(l->user_variable, "USER="), l->user.name));
  set_default(l->environment, strcat(strcpy(l->login_variable, "LOGNAME="), l->user.name));
}

static int open_terminal(struct launch *l, const struct winsize *size) {
  struct process *p = l->process;
  int master = p->outputs[0] = open("/dev/ptmx", O_RDWR | O_NOCTTY | O_NONBLOCK | O_CLOEXEC);
  if (master < 0 || ioctl(master, TIOCSPTLCK, &(int){0}) < 0 || ioctl(master, TIOCSWINSZ, size) < 0) return errno;
  if ((p->input = fcntl(master, F_DUPFD_CLOEXEC, 0)) < 0) return errno;
  for (int fd = 0; fd < 3; fd++)
    if ((l->stdio[fd] = ioctl(master, TIOCGPTPEER, O_RDWR | O_NOCTTY | O_CLOEXEC)) < 0) return errno;
  return outcome(fchown(l->stdio[0], l->user.uid, -1));
}

static int open_pipe(struct launch *l, int fd, int *our_end) {
  int ends[2];
  if (pipe2(ends, O_CLOEXEC) < 0) return errno;
  l->stdio[fd] = ends[fd != STDIN_FILENO];
  *our_end = ends[fd == STDIN_FILENO];
  fcntl(*our_end, F_SETFL, O_NONBLOCK);
  // Opening /dev/stdout checks the pipe's owner.
  return l->user.uid == 0 ? 0 : outcome(fchown(*our_end, l->user.uid, l->user.gid));
}

static int open_pipes(struct launch *l) {
  struct process *p = l->process;
  int error = p->flags & SPAWN_STDIN ? open_pipe(l, STDIN_FILENO, &p->input)
                                     : outcome(l->stdio[0] = open("/dev/null", O_RDONLY | O_CLOEXEC));
  if (!error) error = open_pipe(l, STDOUT_FILENO, &p->outputs[0]);
  return error ? error : open_pipe(l, STDERR_FILENO, &p->outputs[1]);
}

// Returns only when it fails, with the most telling error.
static int execute(struct launch *l) {
  const char *name = l->argv[0], *search = set_default(l->environment, DEFAULT_PATH);
  char *const *argv = (char *const *)l->argv, *const *environment = (char *const *)l->environment;
  if (strchr(name, '/') || !*name) return outcome(execve(name, argv, environment));
  int error = ENOENT;
  for (size_t length;; search += length + 1) {
    char path[PATH_MAX];
    length = strcspn(search, ":");
    if (snprintf(path, sizeof path, "%.*s%s%s", (int)length, search, length ? "/" : "", name) < (int)sizeof path) {
      execve(path, argv, environment);
      if (errno == EACCES) error = access(path, F_OK) == 0 ? EACCES : error;
      else if (errno != ENOENT && errno != ENOTDIR) return errno;
    }
    if (!search[length]) return error;
  }
}

static int enter_and_execute(struct launch *l) {
  struct user *user = &l->user;
  if (setsid() < 0) return errno;
  for (int fd = 0; fd < 3; fd++)
    if (dup2(l->stdio[fd], fd) < 0) return errno;
  if (l->process->has_terminal && ioctl(STDIN_FILENO, TIOCSCTTY, 0) < 0) return errno;
  umask(022);
  if (getppid() != 1) set_oom_score("0");

  l->failed_step = STEP_DIRECTORY;
  // Many system users have a home that does not exist. They start in the root.
  bool starts_at_home = l->process->flags & SPAWN_LOGIN && l->directory[0] != '/';
  if (starts_at_home && chdir(user->home) < 0 && *l->directory) return errno;
  if (*l->directory && chdir(l->directory) < 0) return errno;

  l->failed_step = STEP_CALL;
  if (syscall(SYS_setgroups, user->group_count, user->groups) < 0 || syscall(SYS_setgid, user->gid) < 0 ||
      syscall(SYS_setuid, user->uid) < 0)
    return errno;
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, NULL);
  l->failed_step = STEP_EXEC;
  return execute(l);
}

__attribute__((noinline)) static int start_child(struct launch *l) {
  pid_t pid = vfork();
  if (pid == 0) {
    l->process->pid = getpid();
    l->error = enter_and_execute(l);
    _exit(127);
  }
  return pid < 0 ? errno : l->error;
}

static int launch(struct connection *c, struct launch *l) {
  struct process *p = l->process;
  p->request.length = c->frame_end - c->cursor;
  if (!(p->request.bytes = malloc(p->request.length))) return ENOMEM;
  memcpy(p->request.bytes, c->input.bytes + c->cursor, p->request.length);

  p->flags = take_u32(c);
  struct winsize size = {0};
  size.ws_col = take_u32(c);
  size.ws_row = take_u32(c);
  uint64_t timeout_ms = take_u64(c);
  take_string(c); // The tag means something only to the host.
  const char *user = take_string(c);
  l->directory = take_string(c);
  l->argv = take_strings(c, 0);
  l->environment = take_strings(c, DEFAULT_VARIABLES);
  if (c->is_malformed || !l->argv || !l->argv[0] || !l->environment) return EPROTO;
  if ((l->failed_step = find_user(user, &l->user)) != STEP_CALL) return ENOENT;
  add_user_variables(l);

  if ((p->wake = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) < 0) return errno;
  p->has_terminal = size.ws_col != 0;
  int error = p->has_terminal ? open_terminal(l, &size) : open_pipes(l);
  if (error) return error;
  if (timeout_ms) p->deadline_ms = monotonic_ms() + timeout_ms;
  p->watchers[p->watcher_count++] = c;
  register_process(p);
  return start_child(l);
}

int spawn(struct connection *c) {
  struct process *p = malloc(sizeof *p);
  if (!p) return ENOMEM;
  *p = (struct process){.input = -1, .outputs = {-1, -1}, .wake = -1, .is_pumping = true};
  struct launch l = {.process = p, .stdio = {-1, -1, -1}};
  int error = launch(c, &l);
  for (int fd = 0; fd < 3; fd++) close(l.stdio[fd]);
  free(l.argv);
  free(l.environment);
  if (error) {
    unregister_process(p);
    c->failed_step = l.failed_step;
    return error;
  }
  put_u32(c, p->pid);
  put_u32(c, p->has_terminal);
  end_frame(c);
  p->is_started = true;
  // The reaper keeps the deadlines.
  if (p->deadline_ms) kill(getpid(), SIGCHLD);
  flush_frames(c);
  pump(p);
  return HANDED_OVER;
}
