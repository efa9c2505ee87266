#include <fcntl.h>
#include <linux/capability.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "agent.h"

#define MAX_FIELDS 7
enum { NAME = 0, ID = 2, PRIMARY_GROUP = 3, MEMBERS = 3, HOME = 5 };

struct table {
  FILE *file;
  char *line;
  size_t capacity;
  char *fields[MAX_FIELDS];
  uint32_t id;
};

static bool parse_id(const char *text, uint32_t *id) {
  char *end;
  unsigned long long value = strtoull(text, &end, 10);
  if (*text < '0' || *text > '9' || *end || value >= UINT32_MAX) return false;
  *id = value;
  return true;
}

// Anything but a regular file counts as empty: a FIFO or a device would never end.
static struct table open_table(const char *path) {
  struct stat status;
  bool is_regular = stat(path, &status) == 0 && S_ISREG(status.st_mode);
  return (struct table){.file = is_regular ? fopen(path, "re") : NULL};
}

static bool next_row(struct table *table) {
  while (table->file && getline(&table->line, &table->capacity, table->file) > 0) {
    char *rest = table->line;
    rest[strcspn(rest, "\r\n")] = 0;
    for (int index = 0; index < MAX_FIELDS; index++) table->fields[index] = rest ? strsep(&rest, ":") : "";
    if (table->line[0] != '#' && parse_id(table->fields[ID], &table->id)) return true;
  }
  return false;
}

static void close_table(struct table *table) {
  if (table->file) fclose(table->file);
  free(table->line);
}

static bool read_passwd(const char *wanted, struct user *user) {
  bool is_number = parse_id(wanted, &user->uid), is_found = false;
  struct table passwd = open_table("/etc/passwd");
  while (!is_found && next_row(&passwd))
    is_found = is_number ? passwd.id == user->uid : strcmp(passwd.fields[NAME], wanted) == 0;
  if (is_found) {
    user->uid = passwd.id;
    parse_id(passwd.fields[PRIMARY_GROUP], &user->gid);
    snprintf(user->name, sizeof user->name, "%s", passwd.fields[NAME]);
    if (*passwd.fields[HOME]) snprintf(user->home, sizeof user->home, "%s", passwd.fields[HOME]);
  }
  close_table(&passwd);
  return is_found || is_number || strcmp(wanted, "root") == 0;
}

static bool is_member(char *members, const char *name) {
  while (members && *members)
    if (strcmp(strsep(&members, ","), name) == 0) return true;
  return false;
}

// As in Docker, naming a group leaves out the user's supplementary groups.
static bool read_groups(const char *wanted, struct user *user) {
  bool is_known = !*wanted || parse_id(wanted, &user->gid);
  struct table group = open_table("/etc/group");
  user->group_count = 1;
  while (next_row(&group)) {
    if (!is_known && strcmp(group.fields[NAME], wanted) == 0) {
      user->gid = group.id;
      is_known = true;
    }
    if (is_known && group.id == user->gid) {
      if (!*user->group_name) snprintf(user->group_name, sizeof user->group_name, "%s", group.fields[NAME]);
    } else if (!*wanted && *user->name && is_member(group.fields[MEMBERS], user->name)) {
      if (user->group_count < MAX_GROUPS) user->groups[user->group_count++] = group.id;
    }
  }
  close_table(&group);
  if (!is_known && strcmp(wanted, "root") != 0) return false;
  user->groups[0] = user->gid = is_known ? user->gid : 0;
  return true;
}

enum step find_user(const char *spec, struct user *user) {
  *user = (struct user){.home = "/"};
  char name[256];
  size_t length = strcspn(spec, ":");
  if (length >= sizeof name) return STEP_USER;
  snprintf(name, sizeof name, "%.*s", (int)length, spec);
  if (!read_passwd(*name ? name : "0", user)) return STEP_USER;
  return read_groups(spec[length] ? spec + length + 1 : "", user) ? STEP_CALL : STEP_GROUP;
}

static int reply_with_user(struct connection *c, const char *spec, struct user *user) {
  if (c->is_malformed) return EPROTO;
  if ((c->failed_step = find_user(spec, user)) != STEP_CALL) return ENOENT;
  put_u32(c, user->uid);
  put_u32(c, user->gid);
  put_string(c, user->name);
  put_string(c, user->group_name);
  put_string(c, user->home);
  return 0;
}

int look_up_user(struct connection *c) {
  struct user user;
  return reply_with_user(c, take_string(c), &user);
}

int become(struct connection *c) {
  struct user user;
  const char *spec = take_string(c);
  bool is_privileged = take_u32(c);
  int error = reply_with_user(c, spec, &user);
  if (error) return error;
  c->user = user;
  c->is_privileged = is_privileged;
  return 0;
}

// The raw calls change one thread. The C library's wrappers would change them all.
static void set_file_identity(uid_t uid, gid_t gid, int group_count, const gid_t *groups) {
  syscall(SYS_setgroups, group_count, groups);
  syscall(SYS_setfsgid, gid);
  syscall(SYS_setfsuid, uid);
}

// Leaving uid 0 takes the file capabilities away. This brings them back.
static void regain_capabilities(void) {
  struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
  struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3];
  if (syscall(SYS_capget, &header, sets) < 0) return;
  for (int index = 0; index < _LINUX_CAPABILITY_U32S_3; index++) sets[index].effective = sets[index].permitted;
  syscall(SYS_capset, &header, sets);
}

void act_as_user(struct connection *c) {
  if (c->is_acting_as_user || (c->user.uid == 0 && c->user.gid == 0)) return;
  set_file_identity(c->user.uid, c->user.gid, c->user.group_count, c->user.groups);
  if (c->is_privileged) regain_capabilities();
  c->is_acting_as_user = true;
}

void act_as_root(struct connection *c) {
  if (c->is_acting_as_user) set_file_identity(0, 0, 0, NULL);
  c->is_acting_as_user = false;
}
