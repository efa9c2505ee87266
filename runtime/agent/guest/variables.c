// The one route of envd that programs in a guest call: GET /envs on the loopback, as E2B's code interpreter does.
#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include <unistd.h>

#include "agent.h"

#define ENVD_PORT 49983
#define WANTED "GET /envs "

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static char *variables;
static int listener = -1;

int set_variables(struct connection *c) {
  char *copy = strdup(take_string(c));
  if (!copy) return ENOMEM;
  pthread_mutex_lock(&lock);
  free(variables);
  variables = copy;
  pthread_mutex_unlock(&lock);
  return 0;
}

// It writes a copy, so that a caller who never reads cannot hold up the host.
static void answer(int caller) {
  char request[8192] = "";
  for (ssize_t length = 0, count; !strstr(request, "\r\n\r\n"); length += count)
    if ((count = read(caller, request + length, sizeof request - 1 - length)) <= 0) return;
  bool is_wanted = strncmp(request, WANTED, strlen(WANTED)) == 0;
  pthread_mutex_lock(&lock);
  char *body = strdup(is_wanted && variables ? variables : "{}");
  pthread_mutex_unlock(&lock);
  if (body)
    dprintf(caller, "HTTP/1.1 %s\r\nContent-Type: application/json\r\nContent-Length: %zu\r\nConnection: close\r\n\r\n%s",
            is_wanted ? "200 OK" : "404 Not Found", strlen(body), body);
  free(body);
}

static void *answer_forever(void *unused) {
  for (struct timeval patience = {.tv_sec = 2};;) {
    int caller = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
    if (caller < 0) {
      usleep(10000);
      continue;
    }
    setsockopt(caller, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
    setsockopt(caller, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);
    answer(caller);
    close(caller);
  }
  return unused;
}

void serve_variables(void) {
  if (listener < 0) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(ENVD_PORT), .sin_addr = {htonl(INADDR_LOOPBACK)}};
    listener = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (bind(listener, (struct sockaddr *)&address, sizeof address) < 0 || listen(listener, SOMAXCONN) < 0)
      give_up("listen on the loopback");
  }
  pthread_t thread;
  if (!start_thread(&thread, answer_forever, NULL)) warn_about("serve the variables");
}
