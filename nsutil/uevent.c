#include "nsutil/uevent.h"

#include <netlink/netlink.h>
#include <string.h>
#include <sys/sysmacros.h>

enum {
	KERNEL_GROUP = 1,
	EVENT_SIZE = 8192
};

struct nl_sock *uevent_open(struct err *e)
{
	struct nl_sock *socket = nl_socket_alloc();
	int error = socket ? nl_connect(socket, NETLINK_KOBJECT_UEVENT) : -NLE_NOMEM;

	if (error == 0)
		error = nl_socket_add_membership(socket, KERNEL_GROUP);
	if (error == 0)
		return socket;
	err_fill(e, ERR_INTERNAL, 0, "cannot listen for device events: %s", nl_geterror(error));
	nl_socket_free(socket);
	return NULL;
}

/* An event is "KEY=VALUE" strings, each ending in a NUL. */
static const char *value_of(const char *event, size_t size, const char *key)
{
	size_t length = strlen(key);

	for (const char *entry = event; entry < event + size; entry += strlen(entry) + 1)
		if (strncmp(entry, key, length) == 0 && entry[length] == '=')
			return entry + length + 1;
	return "";
}

void uevent_read_removals(struct nl_sock *socket, uevent_removal_fn *removed, void *arg)
{
	for (;;) {
		struct sockaddr_nl sender = { .nl_pid = 0 };
		char event[EVENT_SIZE];
		/* These have no netlink header, so libnl cannot parse them. */
		ssize_t size =
			recvfrom(nl_socket_get_fd(socket), event, sizeof event - 1, MSG_DONTWAIT,
				 (struct sockaddr *)&sender, &(socklen_t){ sizeof sender });

		if (size < 0 && errno != ENOBUFS)
			return;
		if (size <= 0 || sender.nl_pid != 0)
			continue;
		event[size] = '\0';
		if (strcmp(value_of(event, size, "ACTION"), "remove") == 0 &&
		    strcmp(value_of(event, size, "SUBSYSTEM"), "block") == 0)
			removed(arg,
				makedev(strtoul(value_of(event, size, "MAJOR"), NULL, 10),
					strtoul(value_of(event, size, "MINOR"), NULL, 10)),
				value_of(event, size, "DEVNAME"));
	}
}
