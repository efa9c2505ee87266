// Carries a process's output to its watchers. The slowest watcher sets the pace; with none, output is discarded.
#include <poll.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "process.h"

#define CHUNK_BYTES (64 << 10)
// The most that a pipe can hold. More than this after the exit comes from a background child.
#define MAX_DRAIN_BYTES (1 << 20)

// Only the pump removes watchers, and others only append, so the first `count` can be used without the lock.
static int count_watchers(struct process *p) {
  pthread_mutex_lock(&processes_lock);
  int count = p->watcher_count;
  pthread_mutex_unlock(&processes_lock);
  return count;
}

static void remove_watcher(struct process *p, int index) {
  struct connection *watcher = p->watchers[index];
  pthread_mutex_lock(&processes_lock);
  p->watchers[index] = p->watchers[--p->watcher_count];
  pthread_mutex_unlock(&processes_lock);
  connection_close(watcher);
}

// Gives the number of bytes that the output had ready.
static size_t forward(struct process *p, int output) {
  uint8_t chunk[CHUNK_BYTES];
  if (p->outputs[output] < 0) return 0;
  ssize_t length = read(p->outputs[output], chunk, sizeof chunk);
  if (length < 0 && (errno == EAGAIN || errno == EINTR)) return 0;
  if (length <= 0) {
    close(p->outputs[output]);
    p->outputs[output] = -1;
    return 0;
  }
  for (int index = p->ended_ms ? 0 : count_watchers(p); index-- > 0;) {
    struct connection *watcher = p->watchers[index];
    begin_frame(watcher, p->has_terminal ? EVENT_TERMINAL : EVENT_STDOUT + output);
    put_raw(watcher, chunk, length);
    end_frame(watcher);
    if (!flush_frames(watcher)) remove_watcher(p, index);
  }
  return length;
}

void put_exit(struct connection *c, const struct process *p) {
  begin_frame(c, EVENT_EXIT);
  put_u32(c, WIFEXITED(p->wait_status) ? WEXITSTATUS(p->wait_status) : 0);
  put_u32(c, WIFSIGNALED(p->wait_status) ? WTERMSIG(p->wait_status) : 0);
  put_u32(c, p->has_timed_out);
  end_frame(c);
}

static void announce_exit(struct process *p) {
  for (int output = 0; output < 2; output++)
    for (size_t drained = 0, length = 1; length > 0 && drained < MAX_DRAIN_BYTES; drained += length)
      length = forward(p, output);
  pthread_mutex_lock(&processes_lock);
  p->ended_ms = monotonic_ms();
  close(p->input);
  p->input = -1;
  pthread_mutex_unlock(&processes_lock);
  for (int index = 0; index < p->watcher_count; index++) {
    put_exit(p->watchers[index], p);
    flush_frames(p->watchers[index]);
  }
}

static bool has_output(const struct process *p) { return p->outputs[0] >= 0 || p->outputs[1] >= 0; }

static bool is_over(struct process *p) {
  pthread_mutex_lock(&processes_lock);
  bool waits = p->flags & SPAWN_WAIT_FOR_OUTPUT && has_output(p) && !p->has_timed_out;
  bool is_over = p->has_exited && !waits;
  pthread_mutex_unlock(&processes_lock);
  return is_over;
}

// After the exit, background children may still write, and must not get SIGPIPE. The host closes each
// connection first, which leaves no TIME_WAIT state in the guest to be frozen into a snapshot.
void pump(struct process *p) {
  enum { WAKE = 2, FIRST_WATCHER };
  while (!p->ended_ms || has_output(p) || p->watcher_count > 0) {
    struct pollfd waits[FIRST_WATCHER + MAX_WATCHERS];
    int count = count_watchers(p);
    for (int output = 0; output < 2; output++) waits[output] = (struct pollfd){p->outputs[output], POLLIN, 0};
    waits[WAKE] = (struct pollfd){p->wake, POLLIN, 0};
    for (int index = 0; index < count; index++)
      waits[FIRST_WATCHER + index] = (struct pollfd){p->watchers[index]->socket, POLLIN, 0};
    if (poll(waits, FIRST_WATCHER + count, -1) < 0) continue;

    if (waits[WAKE].revents) eventfd_read(p->wake, &(eventfd_t){0});
    for (int index = count; index-- > 0;)
      if (waits[FIRST_WATCHER + index].revents) remove_watcher(p, index);
    for (int output = 0; output < 2; output++)
      if (waits[output].revents) forward(p, output);
    if (!p->ended_ms && is_over(p)) announce_exit(p);
  }
  pthread_mutex_lock(&processes_lock);
  close(p->wake);
  p->wake = -1;
  p->is_pumping = false;
  pthread_mutex_unlock(&processes_lock);
}
