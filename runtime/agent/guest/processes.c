// Requests about a process that is already running.
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "process.h"

typedef int process_action(struct connection *, struct process *);

// Runs `action` with the lock held, on the newest process that has the request's pid.
static int with_process(struct connection *c, process_action *action, bool may_have_ended) {
  pid_t pid = take_u32(c);
  pthread_mutex_lock(&processes_lock);
  struct process *p = processes;
  while (p && !(p->is_started && p->pid == pid)) p = p->next;
  int result = p && (may_have_ended || !p->ended_ms) ? action(c, p) : ESRCH;
  pthread_mutex_unlock(&processes_lock);
  return result;
}

static int add_watcher(struct connection *c, struct process *p) {
  if (!p->ended_ms && p->watcher_count == MAX_WATCHERS) return EMFILE;
  put_u32(c, p->pid);
  put_u32(c, p->has_terminal);
  end_frame(c);
  if (p->ended_ms) {
    put_exit(c, p);
    return 0;
  }
  flush_frames(c);
  p->watchers[p->watcher_count++] = c;
  eventfd_write(p->wake, 1);
  return HANDED_OVER;
}

int attach(struct connection *c) {
  // With nothing else waiting to be sent, the short reply cannot block while the lock is held.
  discard_frame(c);
  flush_frames(c);
  begin_frame(c, REPLY_OK);
  return with_process(c, add_watcher, true);
}

// Lists the running process with the lowest pid above the given one, and then the next, while they fit a frame.
int list_processes(struct connection *c) {
  pid_t after = take_u32(c);
  pthread_mutex_lock(&processes_lock);
  for (size_t listed_bytes = 0;;) {
    struct process *next = NULL;
    for (struct process *p = processes; p; p = p->next)
      if (p->is_started && !p->ended_ms && p->pid > after && (!next || p->pid < next->pid)) next = p;
    if (!next || (listed_bytes > 0 && listed_bytes + next->request.length > MAX_READ_BYTES)) break;
    put_u32(c, after = next->pid);
    put_bytes(c, next->request.bytes, next->request.length);
    listed_bytes += 8 + next->request.length;
  }
  pthread_mutex_unlock(&processes_lock);
  return 0;
}

// Waits for the process to read, but only as long as the host does.
static int feed(struct connection *c, int input, const uint8_t *bytes, size_t length) {
  while (length > 0) {
    ssize_t count = write(input, bytes, length);
    if (count >= 0) {
      bytes += count;
      length -= count;
      continue;
    }
    if (errno != EAGAIN) return errno;
    struct pollfd waits[] = {{input, POLLOUT, 0}, {c->socket, POLLRDHUP, 0}};
    poll(waits, 2, -1);
    if (waits[1].revents) return HANG_UP;
    if (waits[0].revents & POLLHUP) return EPIPE;
  }
  return 0;
}

// The copy of the descriptor lets the write wait without the lock.
static _Thread_local int borrowed_input;

static int borrow_input(struct connection *c, struct process *p) {
  (void)c;
  return p->input < 0 ? EPIPE : outcome(borrowed_input = fcntl(p->input, F_DUPFD_CLOEXEC, 0));
}

int write_input(struct connection *c) {
  int result = with_process(c, borrow_input, false);
  if (result != 0) return result;
  size_t length;
  const uint8_t *bytes = take_bytes(c, &length);
  result = feed(c, borrowed_input, bytes, length);
  close(borrowed_input);
  return result;
}

static int end_input(struct connection *c, struct process *p) {
  (void)c;
  if (p->has_terminal) return ENOTSUP;
  if (p->input >= 0) close(p->input);
  p->input = -1;
  return 0;
}

int close_input(struct connection *c) { return with_process(c, end_input, false); }

static int signal_group(struct connection *c, struct process *p) { return outcome(kill(-p->pid, take_u32(c))); }

int send_signal(struct connection *c) { return with_process(c, signal_group, false); }

static int resize(struct connection *c, struct process *p) {
  struct winsize size = {0};
  size.ws_col = take_u32(c);
  size.ws_row = take_u32(c);
  return p->has_terminal ? outcome(ioctl(p->input, TIOCSWINSZ, &size)) : ENOTTY;
}

int resize_terminal(struct connection *c) { return with_process(c, resize, false); }
