// Reports changes in a directory, or a tree of them, until the host hangs up.
#include <dirent.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/inotify.h>
#include <unistd.h>

#include "agent.h"

#define CHANGES (IN_CREATE | IN_MODIFY | IN_ATTRIB | IN_DELETE | IN_MOVED_FROM | IN_MOVED_TO)

struct watched {
  struct watched *next;
  int descriptor;
  char path[]; // Below the root: empty, or ending in a slash.
};

struct watcher {
  struct connection *connection;
  const char *root;
  bool is_recursive;
  int inotify;
  struct watched *directories;
};

static void report(struct watcher *w, uint32_t mask, const char *directory, const char *name) {
  begin_frame(w->connection, EVENT_CHANGE);
  put_u32(w->connection, mask);
  put_raw(w->connection, directory, strlen(directory));
  put_string(w->connection, name);
  end_frame(w->connection);
}

static void report_loss(struct watcher *w) { report(w, IN_Q_OVERFLOW, "", ""); }

static struct watched *find(struct watcher *w, int descriptor) {
  struct watched *directory = w->directories;
  while (directory && directory->descriptor != descriptor) directory = directory->next;
  return directory;
}

// What a new directory already holds was made before its watch began, so `reports_entries` makes up for it.
static int add_tree(struct watcher *w, const char *parent, const char *name, bool reports_entries) {
  char *full_path;
  struct watched *added = malloc(sizeof *added + strlen(parent) + strlen(name) + 2);
  if (!added || asprintf(&full_path, "%s/%s%s", w->root, parent, name) < 0) {
    free(added);
    return ENOMEM;
  }
  sprintf(added->path, "%s%s%s", parent, name, *name ? "/" : "");
  added->descriptor = inotify_add_watch(w->inotify, full_path, CHANGES | IN_ONLYDIR | (*name ? IN_DONT_FOLLOW : 0));
  int error = outcome(added->descriptor);
  // The kernel numbers watches upwards, so a lower number is a directory that is already watched.
  bool is_new = !error && (!w->directories || added->descriptor > w->directories->descriptor);
  DIR *listing = is_new && w->is_recursive ? opendir(full_path) : NULL;
  free(full_path);
  if (!is_new) {
    free(added);
    // A subdirectory that has gone or may not be read is passed over; running out of watches is not.
    return *name && error != ENOSPC && error != ENOMEM ? 0 : error;
  }
  added->next = w->directories;
  w->directories = added;
  for (struct dirent *entry; !error && listing && (entry = readdir(listing));) {
    if (is_dot_entry(entry->d_name)) continue;
    if (reports_entries) report(w, IN_CREATE | (entry->d_type == DT_DIR ? IN_ISDIR : 0), added->path, entry->d_name);
    if (entry->d_type == DT_DIR) error = add_tree(w, added->path, entry->d_name, reports_entries);
  }
  if (listing) closedir(listing);
  return error;
}

static void remove_tree(struct watcher *w, const char *parent, const char *name) {
  size_t parent_length = strlen(parent), name_length = strlen(name);
  for (struct watched **link = &w->directories, *directory; (directory = *link);) {
    const char *path = directory->path;
    if (strncmp(path, parent, parent_length) == 0 && strncmp(path + parent_length, name, name_length) == 0 &&
        path[parent_length + name_length] == '/') {
      inotify_rm_watch(w->inotify, directory->descriptor);
      *link = directory->next;
      free(directory);
    } else {
      link = &directory->next;
    }
  }
}

static void handle(struct watcher *w, const struct inotify_event *event) {
  if (event->mask & IN_Q_OVERFLOW) report_loss(w);
  struct watched *directory = find(w, event->wd);
  if (!directory || event->len == 0) return;
  report(w, event->mask, directory->path, event->name);
  if (!w->is_recursive || !(event->mask & IN_ISDIR)) return;
  if (event->mask & (IN_DELETE | IN_MOVED_FROM)) remove_tree(w, directory->path, event->name);
  else if (!(event->mask & (IN_CREATE | IN_MOVED_TO))) return;
  else if (add_tree(w, directory->path, event->name, event->mask & IN_CREATE) != 0) report_loss(w);
}

static void report_until_hang_up(struct watcher *w) {
  _Alignas(struct inotify_event) char events[16 << 10];
  while (flush_frames(w->connection)) {
    struct pollfd waits[] = {{w->inotify, POLLIN, 0}, {w->connection->socket, POLLIN, 0}};
    if (poll(waits, 2, -1) < 0) continue;
    if (waits[1].revents) return;
    ssize_t length = read(w->inotify, events, sizeof events);
    for (ssize_t at = 0; at < length;) {
      const struct inotify_event *event = (const struct inotify_event *)(events + at);
      handle(w, event);
      at += sizeof *event + event->len;
    }
  }
}

int watch(struct connection *c) {
  struct watcher w = {.connection = c};
  w.is_recursive = take_u32(c);
  w.root = take_string(c);
  if (!*w.root) return ENOENT;
  if ((w.inotify = inotify_init1(IN_CLOEXEC)) < 0) return errno;
  int error = add_tree(&w, "", "", false);
  if (!error) {
    end_frame(c);
    report_until_hang_up(&w);
  }
  close(w.inotify);
  for (struct watched *next; w.directories; w.directories = next) {
    next = w.directories->next;
    free(w.directories);
  }
  return error ? error : HANG_UP;
}
