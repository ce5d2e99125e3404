#include "supervisor/broker/listener.h"

#include <poll.h>
#include <sys/ioctl.h>

int listener_receive(const struct seccomp_listener *listener, struct seccomp_notif *notification)
{
	struct pollfd state = { .fd = listener->fd, .events = POLLIN };

	/* The ioctl ignores O_NONBLOCK, and the loop does not tell a hang-up from input. */
	if (poll(&state, 1, 0) < 0 || !(state.revents & POLLIN))
		return state.revents & (POLLHUP | POLLNVAL) ? -1 : 0;
	*notification = (struct seccomp_notif){ 0 };
	return ioctl(listener->fd, SECCOMP_IOCTL_NOTIF_RECV, notification) == 0;
}

bool listener_still_waits(const struct seccomp_listener *listener, uint64_t id)
{
	return ioctl(listener->fd, SECCOMP_IOCTL_NOTIF_ID_VALID, &id) == 0;
}

bool listener_answer(const struct seccomp_listener *listener, uint64_t id, int64_t value)
{
	struct seccomp_notif_resp answer = { .id = id,
					     .val = value < 0 ? 0 : value,
					     .error = value < 0 ? (int32_t)value : 0 };

	return ioctl(listener->fd, SECCOMP_IOCTL_NOTIF_SEND, &answer) == 0;
}

void listener_continue(const struct seccomp_listener *listener, uint64_t id)
{
	struct seccomp_notif_resp answer = { .id = id, .flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE };

	ioctl(listener->fd, SECCOMP_IOCTL_NOTIF_SEND, &answer);
}
