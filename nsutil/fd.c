#include "nsutil/fd.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

void fd_close(int *fd)
{
	int saved = errno;

	if (*fd >= 0)
		close(fd_take(fd));
	errno = saved;
}

int fd_write_all(int fd, const void *data, size_t size)
{
	for (size_t done = 0; done < size;) {
		ssize_t n = write(fd, (const char *)data + done, size - done);
		if (n < 0 && errno != EINTR)
			return -1;
		if (n > 0)
			done += n;
	}
	return 0;
}

char *fd_read_all(int fd, size_t limit, size_t *size, struct err *e)
{
	char *data = NULL;
	size_t used = 0, capacity = 0;

	while (used <= limit) {
		if (used + 1 >= capacity) {
			capacity = capacity ? capacity * 2 : 4096;
			/* One byte tells that there is too much, and one is for the NUL. */
			if (capacity - 2 > limit)
				capacity = limit + 2;
			char *grown = realloc(data, capacity);
			if (!grown)
				break;
			data = grown;
		}
		ssize_t n = read(fd, data + used, capacity - used - 1);
		if (n == 0) {
			data[used] = '\0';
			if (size)
				*size = used;
			return data;
		}
		if (n < 0 && errno != EINTR)
			break;
		if (n > 0)
			used += n;
	}
	if (used > limit)
		err_fill(e, ERR_INVALID, 0, "larger than the limit of %zu bytes", limit);
	else
		err_fill(e, ERR_INTERNAL, errno, "read failed");
	free(data);
	return NULL;
}

char *file_read(int dir_fd, const char *path, size_t limit, size_t *size, struct err *e)
{
	AUTO_FD int fd = openat(dir_fd, path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
	if (fd < 0)
		return err_set_null(e, ERR_INTERNAL, errno, "cannot open '%s'", path);
	char *data = fd_read_all(fd, limit, size, e);
	if (!data)
		err_prepend(e, "cannot read '%s'", path);
	return data;
}

size_t fd_share_size(enum fd_share share)
{
	struct rlimit limit = { 0 };

	getrlimit(RLIMIT_NOFILE, &limit);
	return (limit.rlim_cur / 16 ?: 1) * share;
}

static void close_span(unsigned first, unsigned last)
{
	struct rlimit limit;

	if (first > last || close_range(first, last, 0) == 0)
		return;
	/* Before Linux 5.9, or under an older seccomp profile. */
	if (getrlimit(RLIMIT_NOFILE, &limit) < 0 || limit.rlim_max > 1 << 20)
		limit.rlim_max = 1 << 20;
	for (unsigned fd = first; fd <= last && fd < limit.rlim_max; fd++)
		close((int)fd);
}

void fd_close_others(const int *keep, size_t count)
{
	for (int first = 3;;) {
		int next = INT_MAX;

		for (size_t i = 0; i < count; i++)
			if (keep[i] >= first && keep[i] < next)
				next = keep[i];
		close_span(first, next - 1);
		if (next == INT_MAX)
			return;
		first = next + 1;
	}
}

void fd_list_close(struct fd_list *fds)
{
	while (fds->count > 0)
		fd_close(&fds->list[--fds->count]);
}

union descriptors {
	struct cmsghdr header;
	char space[CMSG_SPACE(FD_LIST_MAX * sizeof(int))];
};

/* CMSG_SPACE() would let one descriptor too many in. */
static struct msghdr message_with(struct iovec *bytes, union descriptors *control, unsigned count)
{
	return (struct msghdr){ .msg_iov = bytes,
				.msg_iovlen = 1,
				.msg_control = control,
				.msg_controllen = count ? CMSG_LEN(count * sizeof(int)) : 0 };
}

int fd_send_list(int socket, const void *data, size_t size, const struct fd_list *fds)
{
	union descriptors control = { .header = { .cmsg_len = CMSG_LEN(fds->count * sizeof(int)),
						  .cmsg_level = SOL_SOCKET,
						  .cmsg_type = SCM_RIGHTS } };
	struct iovec bytes = { (void *)data, size };
	struct msghdr message = message_with(&bytes, &control, fds->count);

	memcpy(CMSG_DATA(&control.header), fds->list, fds->count * sizeof(int));
	return TEMP_FAILURE_RETRY(sendmsg(socket, &message, MSG_NOSIGNAL)) < 0 ? -1 : 0;
}

int fd_send_with(int socket, const void *data, size_t size, int fd)
{
	return fd_send_list(socket, data, size,
			    &(struct fd_list){ .list = { fd }, .count = fd >= 0 });
}

ssize_t fd_receive_list(int socket, void *data, size_t size, struct fd_list *fds)
{
	union descriptors control = { 0 };
	struct iovec bytes = { data, size };
	struct msghdr message = message_with(&bytes, &control, FD_LIST_MAX);
	ssize_t count = TEMP_FAILURE_RETRY(recvmsg(socket, &message, MSG_CMSG_CLOEXEC));

	fd_list_close(fds);
	if (count >= 0 && control.header.cmsg_level == SOL_SOCKET &&
	    control.header.cmsg_type == SCM_RIGHTS) {
		fds->count = (control.header.cmsg_len - CMSG_LEN(0)) / sizeof(int);
		memcpy(fds->list, CMSG_DATA(&control.header), fds->count * sizeof(int));
	}
	return count;
}

ssize_t fd_receive(int socket, void *data, size_t size, int *fd)
{
	AUTO_FD_LIST struct fd_list fds = { .count = 0 };
	ssize_t count = fd_receive_list(socket, data, size, &fds);

	if (fds.count > 0) {
		fd_close(fd);
		*fd = fd_take(&fds.list[0]);
	}
	return count;
}

int fd_mount_id(int proc_fd, int fd)
{
	static const char key[] = "\nmnt_id:";
	char text[256];

	snprintf(text, sizeof text, "self/fdinfo/%d", fd);

	AUTO_FD int info = openat(proc_fd, text, O_RDONLY | O_CLOEXEC);
	ssize_t length = info < 0 ? 0 : read(info, text, sizeof text - 1);
	text[length > 0 ? length : 0] = '\0';

	const char *line = strstr(text, key);
	return line ? (int)strtol(line + strlen(key), NULL, 10) : -1;
}
