// The list of processes, and init's duties: collecting every exited child, and ending those past their deadline.
#include <signal.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "process.h"

#define KEEP_EXIT_MS 60000
#define KEEP_EXIT_COUNT 256

pthread_mutex_t processes_lock = PTHREAD_MUTEX_INITIALIZER;
struct process *processes;

int64_t monotonic_ms(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1000LL + now.tv_nsec / 1000000;
}

static void free_process(struct process *p) {
  int descriptors[] = {p->input, p->outputs[0], p->outputs[1], p->wake};
  for (int index = 0; index < 4; index++)
    if (descriptors[index] >= 0) close(descriptors[index]);
  free(p->request.bytes);
  free(p);
}

static void forget_old_exits(void) {
  int64_t now_ms = monotonic_ms();
  int kept = 0;
  for (struct process **link = &processes, *p; (p = *link);) {
    if (!p->is_pumping && (now_ms - p->ended_ms > KEEP_EXIT_MS || ++kept > KEEP_EXIT_COUNT)) {
      *link = p->next;
      free_process(p);
    } else {
      link = &p->next;
    }
  }
}

void register_process(struct process *p) {
  pthread_mutex_lock(&processes_lock);
  forget_old_exits();
  p->next = processes;
  processes = p;
  pthread_mutex_unlock(&processes_lock);
}

void unregister_process(struct process *p) {
  pthread_mutex_lock(&processes_lock);
  struct process **link = &processes;
  while (*link && *link != p) link = &(*link)->next;
  if (*link) *link = p->next;
  pthread_mutex_unlock(&processes_lock);
  free_process(p);
}

static void record_exit(pid_t pid, int wait_status) {
  for (struct process *p = processes; p; p = p->next) {
    if (p->pid != pid || p->has_exited) continue;
    p->has_exited = true;
    p->wait_status = wait_status;
    eventfd_write(p->wake, 1);
    return;
  }
}

// Gives the time until the next deadline, or -1.
static int64_t enforce_deadlines(void) {
  int64_t now_ms = monotonic_ms(), wait_ms = -1;
  for (struct process *p = processes; p; p = p->next) {
    if (!p->deadline_ms || !p->is_started || p->has_timed_out || p->ended_ms) continue;
    int64_t left_ms = p->deadline_ms - now_ms;
    if (left_ms <= 0) {
      p->has_timed_out = true;
      kill(-p->pid, SIGKILL);
      eventfd_write(p->wake, 1);
    } else if (wait_ms < 0 || left_ms < wait_ms) {
      wait_ms = left_ms;
    }
  }
  return wait_ms;
}

void reap_forever(void) {
  sigset_t child_exited;
  sigemptyset(&child_exited);
  sigaddset(&child_exited, SIGCHLD);
  for (;;) {
    pthread_mutex_lock(&processes_lock);
    int wait_status;
    for (pid_t pid; (pid = waitpid(-1, &wait_status, WNOHANG | __WALL)) > 0;) record_exit(pid, wait_status);
    int64_t wait_ms = enforce_deadlines();
    pthread_mutex_unlock(&processes_lock);
    struct timespec wait = {wait_ms / 1000, wait_ms % 1000 * 1000000};
    sigtimedwait(&child_exited, NULL, wait_ms < 0 ? NULL : &wait);
  }
}
