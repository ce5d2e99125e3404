/* uevent.h: hears from the kernel of block devices that are removed. */
#pragma once

#include <sys/types.h>

#include "nsutil/err.h"

struct nl_sock;

/* Poll nl_socket_get_fd() of the result, and free it with nl_socket_free(). */
struct nl_sock *uevent_open(struct err *e);

/* Takes all waiting events. `name` is as under /dev. */
typedef void uevent_removal_fn(void *arg, dev_t device, const char *name);
void uevent_read_removals(struct nl_sock *socket, uevent_removal_fn *removed, void *arg);
