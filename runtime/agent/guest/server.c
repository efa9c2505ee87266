// One thread a connection, so that a slow request holds up nobody else and TCP gives back pressure.
#include <stdatomic.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "agent.h"

#define THREAD_STACK_BYTES (512 << 10)
// Spare threads wait in accept(), so the first connections after a restore create none.
#define SPARE_THREADS 3

static handler *const HANDLERS[REQUEST_TYPE_COUNT] = {
    [REQUEST_HELLO] = hello,
    [REQUEST_SET_CLOCK] = set_clock,
    [REQUEST_RESEED] = reseed,
    [REQUEST_SET_HOSTNAME] = set_hostname,
    [REQUEST_DROP_OLDER] = drop_older_connections,
    [REQUEST_SYNC] = sync_disk,
    [REQUEST_QUIESCE] = quiesce,
    [REQUEST_REOPEN] = reopen,
    [REQUEST_TUNNEL] = tunnel,
    [REQUEST_LOOK_UP_USER] = look_up_user,
    [REQUEST_MOUNT_DRIVE] = mount_drive,
    [REQUEST_MOUNT] = mount_path,
    [REQUEST_REMOUNT] = remount_path,
    [REQUEST_UNMOUNT] = unmount_path,
    [REQUEST_START_INIT] = start_init,
    [REQUEST_LIST_FREE_SPACE] = list_free_space,
    [REQUEST_SET_VARIABLES] = set_variables,
    [REQUEST_SPAWN] = spawn,
    [REQUEST_ATTACH] = attach,
    [REQUEST_LIST_PROCESSES] = list_processes,
    [REQUEST_INPUT] = write_input,
    [REQUEST_CLOSE_INPUT] = close_input,
    [REQUEST_SIGNAL] = send_signal,
    [REQUEST_RESIZE] = resize_terminal,
    [REQUEST_BECOME] = become,
    [REQUEST_STAT] = stat_path,
    [REQUEST_STAT_FILE_SYSTEM] = stat_file_system,
    [REQUEST_OPEN] = open_handle,
    [REQUEST_READ] = read_handle,
    [REQUEST_READ_DIRECTORY] = read_directory,
    [REQUEST_WRITE] = write_handle,
    [REQUEST_CLOSE] = close_handle,
    [REQUEST_MAKE_DIRECTORY] = make_directory,
    [REQUEST_RENAME] = rename_path,
    [REQUEST_REMOVE] = remove_path,
    [REQUEST_SYMLINK] = make_symlink,
    [REQUEST_LINK] = make_link,
    [REQUEST_MAKE_NODE] = make_node,
    [REQUEST_REAL_PATH] = real_path,
    [REQUEST_SET_MODE] = set_mode,
    [REQUEST_SET_OWNER] = set_owner,
    [REQUEST_SET_TIMES] = set_times,
    [REQUEST_GET_XATTRS] = get_xattrs,
    [REQUEST_SET_XATTR] = set_xattr,
    [REQUEST_REMOVE_XATTR] = remove_xattr,
    [REQUEST_WATCH] = watch,
    [REQUEST_SEEK] = seek_handle,
};

static int listener;
static atomic_int spare_threads;

bool start_thread(pthread_t *thread, void *(*run)(void *), void *argument) {
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, THREAD_STACK_BYTES);
  int error = pthread_create(thread, &attributes, run, argument);
  pthread_attr_destroy(&attributes);
  return error == 0;
}

static void serve(struct connection *c) {
  for (int type; (type = next_request(c)) >= 0;) {
    if (type > REQUEST_BECOME) act_as_user(c);
    else act_as_root(c);
    begin_frame(c, REPLY_OK);
    int result = type < REQUEST_TYPE_COUNT && HANDLERS[type] ? HANDLERS[type](c) : ENOSYS;
    if (result == HANDED_OVER) return;
    if (result == HANG_UP) break;
    if (result != 0) {
      discard_frame(c);
      begin_frame(c, REPLY_ERROR);
      put_u32(c, result);
      put_u32(c, c->failed_step);
    }
    end_frame(c);
  }
  act_as_root(c);
  connection_close(c);
}

static void *accept_and_serve(void *);

static void add_spare_thread(void) {
  pthread_t thread;
  spare_threads++;
  if (start_thread(&thread, accept_and_serve, NULL)) pthread_detach(thread);
  else spare_threads--;
}

static void *accept_and_serve(void *unused) {
  for (;;) {
    int socket = accept_host(listener);
    if (socket < 0) {
      usleep(10000); // Out of descriptors or memory: give the guest time to free some.
      continue;
    }
    if (--spare_threads == 0) add_spare_thread();
    struct connection *connection = connection_open(socket);
    if (connection) serve(connection);
    else close(socket);
    // Beside another init, one of these is the first thread, without which /proc/self is empty.
    if (spare_threads >= SPARE_THREADS && syscall(SYS_gettid) != getpid()) return unused;
    spare_threads++;
  }
}

void start_spare_threads(void) {
  spare_threads = 0;
  for (int count = 0; count < SPARE_THREADS; count++) add_spare_thread();
}

void start_serving(int socket) {
  listener = socket;
  start_spare_threads();
}
