#include "nsutil/notify.h"

#include <string.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <sys/un.h>

#include "nsutil/fd.h"

int notify_ready(struct err *e)
{
	static const char message[] = "READY=1";
	/* The manager's queue may be full for a moment while the machine boots. */
	static const struct timeval timeout = { .tv_sec = 5 };
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	const char *name = getenv("NOTIFY_SOCKET");
	size_t length = name ? strlen(name) : 0;

	if (length == 0)
		return 0;
	if (!strchr("/@", *name) || length >= sizeof address.sun_path)
		return err_set(e, ERR_INVALID, 0, "NOTIFY_SOCKET: '%.100s' is not a Unix socket",
			       name);
	memcpy(address.sun_path, name, length);
	if (*name == '@')
		address.sun_path[0] = '\0';

	AUTO_FD int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout) < 0 ||
	    sendto(fd, message, strlen(message), MSG_NOSIGNAL, (struct sockaddr *)&address,
		   offsetof(struct sockaddr_un, sun_path) + length) < 0)
		return err_sys(e, "cannot tell the service manager at '%s' of the start", name);
	return 0;
}
