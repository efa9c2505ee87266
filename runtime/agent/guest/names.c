// The host name, and the files that are bound over /etc/hostname, /etc/hosts and /etc/resolv.conf.
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "agent.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static char hostname[HOST_NAME_MAX + 1] = "sandbox";
static int hostname_file = -1, hosts_file = -1;

#define OWN_LINE GUEST_ADDRESS "\t%s\n"

static int create(const char *path) { return open(path, O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0644); }

void write_name_files(void) {
  mkdir(NAME_FILES_DIRECTORY, 0755);
  int resolver = create(NAME_FILES_DIRECTORY "/resolv.conf");
  dprintf(resolver, "nameserver " DNS_ADDRESS "\n");
  close(resolver);
  hostname_file = create(NAME_FILES_DIRECTORY "/hostname");
  dprintf(hostname_file, "%s\n", hostname);
  hosts_file = create(NAME_FILES_DIRECTORY "/hosts");
  dprintf(hosts_file, "127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback\n" OWN_LINE, hostname);
  if (sethostname(hostname, strlen(hostname)) < 0) warn_about("set the host name");
}

// Drops the line of the old name, and keeps whatever the guest has added.
static void forget_old_name(void) {
  char line[sizeof OWN_LINE + HOST_NAME_MAX];
  size_t line_length = snprintf(line, sizeof line, OWN_LINE, hostname);
  off_t size = lseek(hosts_file, 0, SEEK_END);
  char *text = size > 0 ? malloc(size) : NULL;
  char *found = text && pread(hosts_file, text, size, 0) == size ? memmem(text, size, line, line_length) : NULL;
  if (found && ftruncate(hosts_file, found - text) == 0)
    write_all(hosts_file, found + line_length, text + size - found - line_length);
  free(text);
}

int set_hostname(struct connection *c) {
  const char *name = take_string(c);
  if (!*name || strlen(name) > HOST_NAME_MAX) return EINVAL;
  pthread_mutex_lock(&lock);
  int error = outcome(sethostname(name, strlen(name)));
  if (!error && strcmp(name, hostname) != 0) {
    forget_old_name();
    strcpy(hostname, name);
    dprintf(hosts_file, OWN_LINE, hostname);
    if (ftruncate(hostname_file, 0) == 0) dprintf(hostname_file, "%s\n", hostname);
  }
  pthread_mutex_unlock(&lock);
  return error;
}
