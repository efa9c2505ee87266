// Keeps a guest's only CPU from everything else, the agent included.
#include <sched.h>
#include <unistd.h>

int main(void) {
  if (sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){.sched_priority = 99}) < 0) return 1;
  char go;
  if (write(STDOUT_FILENO, "r", 1) != 1 || read(STDIN_FILENO, &go, 1) != 1) return 2;
  for (;;) {}
}
