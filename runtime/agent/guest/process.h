// The commands that the host has started. They outlive the connections that watch them.
#pragma once
#include <stdatomic.h>

#include "agent.h"

#define MAX_WATCHERS 64

struct process {
  struct process *next;
  atomic_int pid; // Set by the child itself, so that the reaper knows it before it can exit.
  atomic_bool is_started; // Requests see the process only once its exec has succeeded.
  uint32_t flags;
  struct buffer request; // The spawn request, which a listing gives back.
  bool has_terminal;
  int input;      // Standard input or the terminal; -1 once closed.
  int outputs[2]; // Owned by the pump.
  int wake;       // An eventfd that makes the pump look at the fields below again.

  int64_t deadline_ms; // 0 for none.
  bool has_timed_out;
  bool has_exited;
  int wait_status;
  int64_t ended_ms; // When the watchers were told of the exit; 0 until then.
  bool is_pumping;
  int watcher_count;
  struct connection *watchers[MAX_WATCHERS];
};

// Guards the list, newest first, and every field that more than one thread uses.
extern pthread_mutex_t processes_lock;
extern struct process *processes;

int64_t monotonic_ms(void);
void register_process(struct process *);
void unregister_process(struct process *);
void put_exit(struct connection *, const struct process *);

// Copies output to the watchers until the process, its output and its watchers have all ended.
void pump(struct process *);
