// What the agent's files offer each other.
#pragma once
#include <pthread.h>
#include <sys/types.h>

#include "connection.h"

#define GUEST_ADDRESS "10.0.2.15"
#define HOST_ADDRESS "10.0.2.2"
#define DNS_ADDRESS "10.0.2.3"
#define DEFAULT_PATH "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// boot.c
void boot(void);
void warn_about(const char *what);
_Noreturn void give_up(const char *what);

// network.c
void configure_network(void);
int listen_for_host(void);
int accept_host(int listener);

// drives.c
int open_block_device(void);
handler mount_drive;
int sync_drives(void);
int close_drives(void);
int reopen_drives(void);
bool is_root_drive(dev_t device);

// free-space.c
handler list_free_space;

// variables.c
handler set_variables;
void serve_variables(void);

// modules.c
void make_device_nodes(void);
void offer_modules(void);
int run_as_modprobe(char **words);

// init.c
handler start_init;
bool has_other_init(void);
void set_oom_score(const char *score);

// mounts.c
void mount_extras(void);
void unmount_extras(void);
handler mount_path, remount_path, unmount_path;

// names.c
#define NAME_FILES_DIRECTORY "/dev/.snapyard"
void write_name_files(void);
handler set_hostname;

// server.c
void start_serving(int listener);
void start_spare_threads(void);
bool start_thread(pthread_t *, void *(*run)(void *), void *argument);

// machine.c
void tune(const char *path, const char *value);
handler hello, set_clock, reseed, sync_disk, quiesce, reopen;

// users.c
handler look_up_user, become;
void act_as_user(struct connection *);
void act_as_root(struct connection *);

// spawn.c, processes.c and reaper.c
handler spawn, attach, list_processes, write_input, close_input, send_signal, resize_terminal;
_Noreturn void reap_forever(void);

// contents.c, tree.c and attributes.c
handler open_handle, read_handle, read_directory, write_handle, seek_handle, close_handle;
handler make_directory, rename_path, remove_path, make_symlink, make_link, make_node, real_path;
handler stat_path, stat_file_system, set_mode, set_owner, set_times, get_xattrs, set_xattr, remove_xattr;
int make_parents(const char *path);
bool is_dot_entry(const char *name);
int put_status(struct connection *, int directory, const char *path, int flags);

// watch.c and tunnel.c
handler watch, tunnel;
