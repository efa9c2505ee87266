// Joins the connection to a TCP port in the guest, also one that listens only on loopback.
#include <arpa/inet.h>
#include <fcntl.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <unistd.h>

#include "agent.h"

#define PIPE_BYTES (256 << 10)

struct direction {
  int from, to;
};

static int connect_to(const void *address, socklen_t length) {
  int fd = socket(((const struct sockaddr *)address)->sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
  if (fd < 0 || connect(fd, address, length) == 0) return fd;
  close(fd);
  return -1;
}

static int connect_to_port(uint16_t port) {
  struct sockaddr_in loopback = {.sin_family = AF_INET, .sin_port = htons(port)}, outward = loopback;
  struct sockaddr_in6 loopback6 = {.sin6_family = AF_INET6, .sin6_port = htons(port), .sin6_addr = in6addr_loopback};
  loopback.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
  outward.sin_addr.s_addr = inet_addr(GUEST_ADDRESS);
  int fd = connect_to(&loopback, sizeof loopback);
  if (fd < 0) fd = connect_to(&loopback6, sizeof loopback6);
  return fd < 0 ? connect_to(&outward, sizeof outward) : fd;
}

// Splicing moves page references, not bytes.
static void splice_all(int from, int to, const int pipe_ends[2]) {
  for (;;) {
    ssize_t held = splice(from, NULL, pipe_ends[1], NULL, PIPE_BYTES, SPLICE_F_MOVE);
    if (held <= 0) return;
    while (held > 0) {
      ssize_t sent = splice(pipe_ends[0], NULL, to, NULL, held, SPLICE_F_MOVE);
      if (sent <= 0) return;
      held -= sent;
    }
  }
}

static void carry(int from, int to) {
  int pipe_ends[2];
  if (pipe2(pipe_ends, O_CLOEXEC) < 0) return;
  fcntl(pipe_ends[0], F_SETPIPE_SZ, PIPE_BYTES);
  splice_all(from, to, pipe_ends);
  close(pipe_ends[0]);
  close(pipe_ends[1]);
}

// A server may answer and close before it has read everything, so a failure here leaves the other direction alone.
static void *carry_inward(void *argument) {
  const struct direction *inward = argument;
  carry(inward->from, inward->to);
  shutdown(inward->to, SHUT_WR);
  // Once the host's end is wholly gone, a silent server must not keep the tunnel open.
  while (poll(&(struct pollfd){.fd = inward->from}, 1, -1) < 0) {}
  shutdown(inward->to, SHUT_RD);
  return NULL;
}

int tunnel(struct connection *c) {
  uint32_t port = take_u32(c);
  if (port == 0 || port > UINT16_MAX || port == AGENT_PORT) return EINVAL;
  int server = connect_to_port(port);
  if (server < 0) return ECONNREFUSED;
  setsockopt(server, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
  end_frame(c);
  pthread_t thread;
  struct direction inward = {c->socket, server};
  if (flush_frames(c) && start_thread(&thread, carry_inward, &inward)) {
    carry(server, c->socket);
    shutdown(c->socket, SHUT_WR);
    pthread_join(thread, NULL);
  }
  close(server);
  return HANG_UP;
}
