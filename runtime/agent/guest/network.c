// Every guest has the same addresses, so a restored one needs no reconfiguring.
#include <arpa/inet.h>
#include <net/if.h>
#include <net/route.h>
#include <netinet/tcp.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "agent.h"

#define DEVICE "eth0"
#define DEVICE_WAIT_MS 10000

static void set_address(struct sockaddr *field, const char *address) {
  struct sockaddr_in value = {.sin_family = AF_INET, .sin_addr.s_addr = inet_addr(address)};
  memcpy(field, &value, sizeof value);
}

static int configure(int control, const char *device, unsigned long setting, const char *address) {
  struct ifreq request = {0};
  strcpy(request.ifr_name, device);
  if (address) set_address(&request.ifr_addr, address);
  else request.ifr_flags = IFF_UP | IFF_MULTICAST;
  return ioctl(control, setting, &request);
}

void configure_network(void) {
  int control = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
  for (int waited_ms = 0; !if_nametoindex(DEVICE) && waited_ms < DEVICE_WAIT_MS; waited_ms++) usleep(1000);
  // Only IPv4 is routed. The other two are what images expect from a container runtime.
  tune("/proc/sys/net/ipv6/conf/" DEVICE "/disable_ipv6", "1");
  tune("/proc/sys/net/ipv4/ip_unprivileged_port_start", "0");
  tune("/proc/sys/net/ipv4/ping_group_range", "0 2147483647");

  struct rtentry route = {.rt_flags = RTF_UP | RTF_GATEWAY};
  set_address(&route.rt_dst, "0.0.0.0");
  set_address(&route.rt_genmask, "0.0.0.0");
  set_address(&route.rt_gateway, HOST_ADDRESS);
  if (configure(control, "lo", SIOCSIFFLAGS, NULL) < 0 || configure(control, DEVICE, SIOCSIFADDR, GUEST_ADDRESS) < 0 ||
      configure(control, DEVICE, SIOCSIFNETMASK, "255.255.255.0") < 0 ||
      configure(control, DEVICE, SIOCSIFFLAGS, NULL) < 0 || ioctl(control, SIOCADDRT, &route) < 0)
    give_up("configure " DEVICE);
  close(control);
}

int listen_for_host(void) {
  int listener = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
  struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(AGENT_PORT)};
  // Accepted sockets inherit this.
  setsockopt(listener, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
  if (bind(listener, (struct sockaddr *)&address, sizeof address) < 0 || listen(listener, SOMAXCONN) < 0)
    give_up("listen for the host");
  return listener;
}

// The agent acts as root, so a process in the guest must not be able to call it.
int accept_host(int listener) {
  for (;;) {
    struct sockaddr_in peer;
    int socket = accept4(listener, (struct sockaddr *)&peer, &(socklen_t){sizeof peer}, SOCK_CLOEXEC);
    if (socket < 0 || peer.sin_addr.s_addr == inet_addr(HOST_ADDRESS)) return socket;
    close(socket);
  }
}
