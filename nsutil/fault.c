#include "nsutil/fault.h"

#ifdef NSSUP_FAULT_POINTS

#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "nsutil/fd.h"

static int ask_test(const char *socket_name, const char *kind, const char *name)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	size_t name_length = strnlen(socket_name, sizeof address.sun_path - 1);
	unsigned char answer = 0;
	char line[128];
	int length = snprintf(line, sizeof line, "%s %.100s\n", kind, name);

	memcpy(address.sun_path + 1, socket_name, name_length);
	AUTO_FD int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
	if (fd < 0 ||
	    connect(fd, (struct sockaddr *)&address,
		    offsetof(struct sockaddr_un, sun_path) + 1 + name_length) < 0 ||
	    send(fd, line, length, MSG_NOSIGNAL) != length ||
	    TEMP_FAILURE_RETRY(read(fd, &answer, 1)) != 1)
		return 0;
	return answer;
}

bool fault_point(const char *kind, const char *name)
{
	const char *socket_name = getenv("NSSUP_FAULT_SOCKET");
	int saved = errno;
	int injected = socket_name ? ask_test(socket_name, kind, name) : 0;

	errno = injected ? injected : saved;
	return injected != 0;
}

#endif
