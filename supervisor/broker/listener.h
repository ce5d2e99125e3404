/* listener.h: the descriptor on which a seccomp filter's notifications arrive. Nothing blocks. */
#pragma once

#include <linux/seccomp.h>
#include <stdbool.h>
#include <stdint.h>

struct seccomp_listener {
	int fd;
	bool interruptible; /* a signal can withdraw a call that has been received */
};

/* Returns 1 with a notification, 0 if there is none, or -1 once no process has the filter. */
int listener_receive(const struct seccomp_listener *listener, struct seccomp_notif *notification);

bool listener_still_waits(const struct seccomp_listener *listener, uint64_t id);
/* `value` is the call's result, or minus an errno. False if the call no longer waits. */
bool listener_answer(const struct seccomp_listener *listener, uint64_t id, int64_t value);
/* Lets the kernel perform the call. Only for watching: nothing can be enforced this way. */
void listener_continue(const struct seccomp_listener *listener, uint64_t id);
