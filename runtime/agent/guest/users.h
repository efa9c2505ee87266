// Users as the image's own /etc/passwd and /etc/group define them.
#pragma once
#include <sys/types.h>

#include "protocol.h"

#define MAX_GROUPS 128

struct user {
  uid_t uid;
  gid_t gid;
  int group_count;
  gid_t groups[MAX_GROUPS];
  char name[64], group_name[64]; // Empty when the image has no entry for the number.
  char home[512];
};

// Reads `user` or `user:group`, each a name or a number; empty means root. Gives the step that failed, or STEP_CALL.
enum step find_user(const char *spec, struct user *);
