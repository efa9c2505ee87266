#include "connection.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

pthread_mutex_t connections_lock = PTHREAD_MUTEX_INITIALIZER;
static struct connection *connections;
static uint64_t last_serial;

struct connection *connection_open(int socket) {
  struct connection *connection = calloc(1, sizeof *connection);
  if (!connection) return NULL;
  connection->socket = socket;
  for (int slot = 0; slot < MAX_HANDLES; slot++) connection->handles[slot] = -1;
  pthread_mutex_lock(&connections_lock);
  connection->serial = ++last_serial;
  connection->next = connections;
  connections = connection;
  pthread_mutex_unlock(&connections_lock);
  return connection;
}

void connection_close(struct connection *connection) {
  pthread_mutex_lock(&connections_lock);
  struct connection **link = &connections;
  while (*link != connection) link = &(*link)->next;
  *link = connection->next;
  pthread_mutex_unlock(&connections_lock);

  for (int slot = 0; slot < MAX_HANDLES; slot++)
    if (connection->handles[slot] >= 0) close(connection->handles[slot]);
  close(connection->socket);
  free(connection->input.bytes);
  free(connection->output.bytes);
  free(connection);
}

// A restored guest still holds connections whose host end is gone. This wakes whatever waits on them, and
// makes closing them a reset, which leaves nothing to retransmit.
int drop_older_connections(struct connection *current) {
  struct linger reset = {.l_onoff = 1};
  pthread_mutex_lock(&connections_lock);
  for (struct connection *other = connections; other; other = other->next) {
    if (other->serial >= current->serial) continue;
    setsockopt(other->socket, SOL_SOCKET, SO_LINGER, &reset, sizeof reset);
    shutdown(other->socket, SHUT_RDWR);
  }
  pthread_mutex_unlock(&connections_lock);
  return 0;
}
