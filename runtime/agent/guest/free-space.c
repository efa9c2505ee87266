// Which stretches of the root file system are free, so that the host need not keep what was deleted there.
#include <fcntl.h>
#include <linux/fsmap.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "agent.h"

#define RECORDS_AT_ONCE 512
#define MAX_RANGES 16384

static int put_free_within(struct connection *c, int root, struct fsmap_head *query, int *count) {
  for (;;) {
    if (ioctl(root, FS_IOC_GETFSMAP, query) < 0) return errno;
    for (struct fsmap *found = query->fmh_recs; found < query->fmh_recs + query->fmh_entries; found++) {
      if (!(found->fmr_flags & FMR_OF_SPECIAL_OWNER) || found->fmr_owner != FMR_OWN_FREE) continue;
      if (++*count > MAX_RANGES) return 0;
      put_u64(c, found->fmr_physical);
      put_u64(c, found->fmr_length);
    }
    if (query->fmh_entries == 0 || query->fmh_recs[query->fmh_entries - 1].fmr_flags & FMR_OF_LAST) return 0;
    fsmap_advance(query);
  }
}

// Otherwise a block may be free while the disk still lists the file that had it.
static bool frees_only_after_commit(void) {
  char options[4096] = "";
  int file = open("/proc/fs/ext4/vda1/options", O_RDONLY | O_CLOEXEC);
  bool is_read = read(file, options, sizeof options - 1) > 0;
  close(file);
  return is_read && strstr(options, "data=ordered");
}

int list_free_space(struct connection *c) {
  int root = open("/", O_RDONLY | O_CLOEXEC), count = 0;
  struct fsmap_head *query = malloc(fsmap_sizeof(RECORDS_AT_ONCE));
  struct stat status;
  // A block is free only once the journal has committed its deletion, which this forces.
  int error = !query ? ENOMEM : root < 0 || fstat(root, &status) < 0 || fsync(root) < 0 ? errno : 0;
  // The guest may have made another file system its root.
  if (!error && !is_root_drive(status.st_dev)) error = EXDEV;
  for (uint32_t spans = take_u32(c); !error && spans > 0 && count < MAX_RANGES; spans--) {
    uint64_t offset = take_u64(c), length = take_u64(c);
    *query = (struct fsmap_head){.fmh_count = RECORDS_AT_ONCE};
    query->fmh_keys[0] = (struct fsmap){.fmr_device = status.st_dev, .fmr_physical = offset};
    query->fmh_keys[1] = (struct fsmap){
        .fmr_device = status.st_dev, .fmr_physical = offset + length, .fmr_owner = -1, .fmr_offset = -1, .fmr_flags = -1};
    error = c->is_malformed ? EPROTO : put_free_within(c, root, query, &count);
  }
  if (!error && !frees_only_after_commit()) error = outcome(syncfs(root));
  free(query);
  close(root);
  return error;
}
