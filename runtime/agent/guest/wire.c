// Reads and writes frames. Numbers are little-endian, as on every machine that runs a guest.
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "connection.h"

#define LENGTH_BYTES 4
#define FLUSH_BYTES (64 << 10)

static bool reserve(struct buffer *buffer, size_t capacity) {
  if (capacity <= buffer->capacity) return true;
  size_t grown = buffer->capacity ? buffer->capacity : 2048;
  while (grown < capacity) grown *= 2;
  uint8_t *bytes = realloc(buffer->bytes, grown);
  if (!bytes) return false;
  buffer->bytes = bytes;
  buffer->capacity = grown;
  return true;
}

bool write_all(int fd, const void *bytes, size_t length) {
  for (size_t done = 0; done < length;) {
    ssize_t count = write(fd, (const uint8_t *)bytes + done, length - done);
    if (count < 0 && errno != EINTR) return false;
    if (count > 0) done += count;
  }
  return true;
}

bool flush_frames(struct connection *c) {
  if (!c->is_broken && !write_all(c->socket, c->output.bytes, c->output.length)) c->is_broken = true;
  c->output.length = 0;
  return !c->is_broken;
}

// Replies wait until the input runs dry, so that a batch of requests is answered in one packet.
static bool await_input(struct connection *c, size_t wanted) {
  struct buffer *input = &c->input;
  if (input->length - c->cursor >= wanted) return true;
  if (!flush_frames(c) || !reserve(input, wanted)) return false;
  input->length -= c->cursor;
  memmove(input->bytes, input->bytes + c->cursor, input->length);
  c->cursor = 0;
  while (input->length < wanted) {
    ssize_t count = read(c->socket, input->bytes + input->length, input->capacity - input->length);
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) return false;
    input->length += count;
  }
  return input->length < input->capacity || input->capacity >= FLUSH_BYTES || reserve(input, FLUSH_BYTES);
}

int next_request(struct connection *c) {
  c->cursor = c->frame_end;
  if (c->is_broken || (c->output.length >= FLUSH_BYTES && !flush_frames(c))) return -1;
  if (!await_input(c, LENGTH_BYTES)) return -1;
  uint32_t length;
  memcpy(&length, c->input.bytes + c->cursor, LENGTH_BYTES);
  c->cursor += LENGTH_BYTES;
  if (length == 0 || length > MAX_FRAME_BYTES || !await_input(c, length)) return -1;
  c->frame_end = c->cursor + length;
  c->is_malformed = false;
  c->failed_step = STEP_CALL;
  return c->input.bytes[c->cursor++];
}

static const uint8_t *take(struct connection *c, size_t length) {
  if (length > c->frame_end - c->cursor) {
    c->is_malformed = true;
    return NULL;
  }
  c->cursor += length;
  return c->input.bytes + c->cursor - length;
}

static uint64_t take_number(struct connection *c, size_t length) {
  uint64_t value = 0;
  const uint8_t *bytes = take(c, length);
  if (bytes) memcpy(&value, bytes, length);
  return value;
}

uint32_t take_u32(struct connection *c) { return take_number(c, 4); }
uint64_t take_u64(struct connection *c) { return take_number(c, 8); }

const uint8_t *take_bytes(struct connection *c, size_t *length) {
  *length = take_u32(c);
  const uint8_t *bytes = take(c, *length);
  if (!bytes) *length = 0;
  return bytes;
}

const char *take_string(struct connection *c) {
  const uint8_t *start = c->input.bytes + c->cursor;
  const uint8_t *end = memchr(start, 0, c->frame_end - c->cursor);
  if (end) return (const char *)take(c, end - start + 1);
  c->is_malformed = true;
  return "";
}

void *put_space(struct connection *c, size_t length) {
  if (c->is_broken || !reserve(&c->output, c->output.length + length)) {
    c->is_broken = true;
    return NULL;
  }
  c->output.length += length;
  return c->output.bytes + c->output.length - length;
}

void put_raw(struct connection *c, const void *bytes, size_t length) {
  void *space = put_space(c, length);
  if (space) memcpy(space, bytes, length);
}

void put_u32(struct connection *c, uint32_t value) { put_raw(c, &value, sizeof value); }
void put_u64(struct connection *c, uint64_t value) { put_raw(c, &value, sizeof value); }
void put_string(struct connection *c, const char *text) { put_raw(c, text, strlen(text) + 1); }

void put_bytes(struct connection *c, const void *bytes, size_t length) {
  put_u32(c, length);
  put_raw(c, bytes, length);
}

void begin_frame(struct connection *c, enum reply_type type) {
  c->frame_start = c->output.length;
  put_raw(c, (uint8_t[]){0, 0, 0, 0, type}, LENGTH_BYTES + 1);
}

void discard_frame(struct connection *c) { c->output.length = c->frame_start; }

void end_frame(struct connection *c) {
  uint32_t length = c->output.length - c->frame_start - LENGTH_BYTES;
  if (!c->is_broken) memcpy(c->output.bytes + c->frame_start, &length, LENGTH_BYTES);
}
