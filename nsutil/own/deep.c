#include "nsutil/own/deep.h"

#include <unistd.h>

#include "nsutil/fd.h"

/* Where to go on in a directory that was closed. */
struct position {
	uint64_t identity;
	off64_t offset;
};

/* Visits entries up to the next subdirectory and returns that, with the offset after it. */
static int next_subdirectory(struct own_visitor *visitor, int fd, off64_t *offset)
{
	_Alignas(struct dirent64) char buffer[4096];
	size_t length;

	while (!own_stopped(visitor) &&
	       (length = own_visit_read(visitor, fd, buffer, sizeof(buffer))) > 0) {
		for (size_t at = 0; at < length && !own_stopped(visitor);) {
			const struct dirent64 *entry = (const void *)(buffer + at);
			int child = own_visit(visitor, fd, entry);

			*offset = entry->d_off;
			if (child >= 0)
				return child;
			at += entry->d_reclen;
		}
	}
	return -1;
}

/* Takes *fd to its parent, at the position, or to -1. */
static void return_to_parent(struct own_visitor *visitor, int *fd, const struct position *position)
{
	const struct own_mount *mount = visitor->job->mount;
	AUTO_FD int child = fd_take(fd);
	AUTO_FD int parent = own_pin(mount, child, "..");
	struct own_inode inode;

	if (parent < 0 || own_stat(mount, parent, "", &inode) < 0 ||
	    inode.identity != position->identity) {
		own_visit_fail(visitor, "return from", child, "", "it was moved during the walk");
		return;
	}
	own_visit_listed(visitor, child);

	*fd = own_open_directory(parent);
	if (*fd < 0 || lseek64(*fd, position->offset, SEEK_SET) < 0) {
		own_visit_fail(visitor, "return to", parent, "", "it cannot be read any more");
		fd_close(fd);
	}
}

void own_walk_deep(struct own_visitor *visitor, int fd)
{
	AUTO_FD int current = fd;
	/* Only the part in use is ever backed by memory. */
	AUTO_FREE struct position *ancestors = malloc(OWN_MAX_DEPTH * sizeof(*ancestors));
	size_t depth = 0;

	if (!ancestors) {
		own_visit_fail(visitor, "list", current, "", "out of memory");
		return;
	}
	while (current >= 0 && !own_stopped(visitor)) {
		struct own_inode inode;
		off64_t offset = 0;
		AUTO_FD int child = next_subdirectory(visitor, current, &offset);

		if (child < 0 && depth == 0) {
			own_visit_listed(visitor, current);
			return;
		}
		if (child < 0) {
			return_to_parent(visitor, &current, &ancestors[--depth]);
		} else if (depth == OWN_MAX_DEPTH) {
			own_visit_fail(visitor, "enter", child, "",
				       "it is over a million levels deep");
			return;
		} else if (own_stat(visitor->job->mount, current, "", &inode) < 0) {
			own_visit_fail(visitor, "return to", current, "", "it cannot be examined");
			return;
		} else {
			ancestors[depth++] = (struct position){ inode.identity, offset };
			fd_close(&current);
			current = fd_take(&child);
		}
	}
}
