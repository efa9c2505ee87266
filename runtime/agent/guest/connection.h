// One connection from the host: frames in, frames out, and the state that its requests share.
#pragma once
#include <errno.h>
#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "protocol.h"
#include "users.h"

struct buffer {
  uint8_t *bytes;
  size_t length, capacity;
};

struct connection {
  int socket;
  uint64_t serial;
  struct connection *next;

  struct buffer input, output;
  size_t cursor, frame_end; // The unread part of the current request, within `input`.
  size_t frame_start;       // Where the frame being written starts, within `output`.
  bool is_malformed, is_broken;
  enum step failed_step;

  int handles[MAX_HANDLES];
  struct user user;
  bool is_privileged, is_acting_as_user;
};

// A handler returns 0, an error number, or one of these.
enum { HANG_UP = -1, HANDED_OVER = -2 };
typedef int handler(struct connection *);

// The handler's result for a system call that returns a negative number when it fails.
static inline int outcome(long result) { return result < 0 ? errno : 0; }

extern pthread_mutex_t connections_lock;
struct connection *connection_open(int socket);
void connection_close(struct connection *);
handler drop_older_connections;

// Waits for a whole request and gives its type, or -1 when the connection has ended.
int next_request(struct connection *);

// A field that is missing or cut off reads as empty and sets `is_malformed`.
uint32_t take_u32(struct connection *);
uint64_t take_u64(struct connection *);
const uint8_t *take_bytes(struct connection *, size_t *length);
const char *take_string(struct connection *);

void begin_frame(struct connection *, enum reply_type);
void discard_frame(struct connection *);
void end_frame(struct connection *);
void *put_space(struct connection *, size_t length); // NULL when memory has run out.
void put_raw(struct connection *, const void *bytes, size_t length);
void put_u32(struct connection *, uint32_t);
void put_u64(struct connection *, uint64_t);
void put_bytes(struct connection *, const void *bytes, size_t length);
void put_string(struct connection *, const char *);
bool flush_frames(struct connection *);

bool write_all(int fd, const void *bytes, size_t length);
