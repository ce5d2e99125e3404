#include "supervisor/keeper/fs/operations.h"

#include <stdio.h>

#include "supervisor/keeper/fs/threads.h"

static void on_init(void *unused, struct fuse_conn_info *connection)
{
	(void)unused;
	/* With no write-back cache, a write has reached the daemon when it is answered. Without
	 * HANDLE_KILLPRIV the kernel clears set-ID bits, since only it knows the caller's rights.
	 * With ASYNC_DIO, the parts of a long direct append would overtake each other.
	 */
	unsigned wanted = FUSE_CAP_ASYNC_READ | FUSE_CAP_PARALLEL_DIROPS |
			  FUSE_CAP_AUTO_INVAL_DATA | FUSE_CAP_ATOMIC_O_TRUNC | FUSE_CAP_DONT_MASK |
			  FUSE_CAP_POSIX_LOCKS | FUSE_CAP_FLOCK_LOCKS;

	/* The keeper's capabilities pass the source's checks, so ours must leave out none. */
	if (fs.default_permissions)
		wanted |= FUSE_CAP_POSIX_ACL;
	connection->want = wanted & connection->capable;
	connection->max_write = TRANSFER_MAX;
}

int operations_open(int fuse_fd)
{
	struct fuse_lowlevel_ops operations = { .init = on_init };
	char *words[] = { "nssup", NULL }, path[32];
	struct fuse_args arguments = FUSE_ARGS_INIT(1, words);

	names_add_operations(&operations);
	attributes_add_operations(&operations);
	files_add_operations(&operations);
	io_add_operations(&operations);
	directories_add_operations(&operations);
	locks_add_operations(&operations);
	fs.session = fuse_session_new(&arguments, &operations, sizeof operations, NULL);
	fuse_opt_free_args(&arguments);
	if (!fs.session)
		return ENOMEM;
	/* libfuse takes this name for a descriptor that somebody else has mounted. */
	snprintf(path, sizeof path, "/dev/fd/%d", fuse_fd);
	return fuse_session_mount(fs.session, path) == 0 ? 0 : EBADF;
}
