#include "supervisor/worker/spawn.h"

#include <fcntl.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>

#include "nsutil/fault.h"
#include "nsutil/fd.h"
#include "supervisor/worker/bundle.h"
#include "supervisor/worker/job.h"

/* Returns an errno. The descriptors become WORKER_SOCKET_FD and those after it. */
static int spawn_with(const int *fds, int count, char *const *argv, pid_t *pid)
{
	posix_spawn_file_actions_t actions;
	int copies[] = { -1, -1, -1, -1 };
	int error = posix_spawn_file_actions_init(&actions);

	if (error)
		return error;
	for (int i = 0; i < count && !error; i++) {
		/* Out of the way first, so that no dup2() overwrites the source of a later one. */
		copies[i] = fcntl(fds[i], F_DUPFD_CLOEXEC, WORKER_ROOT_FD + 1);
		error = copies[i] < 0 ? errno
				      : posix_spawn_file_actions_adddup2(&actions, copies[i],
									 WORKER_SOCKET_FD + i);
	}
	if (!error)
		error = posix_spawn(pid, bundle_self(), &actions, NULL, argv, environ);
	for (int i = 0; i < count; i++)
		fd_close(&copies[i]);
	posix_spawn_file_actions_destroy(&actions);
	return error;
}

int worker_spawn(const struct mntns *ns, pid_t *pid, struct err *e)
{
	bool foreign = mntns_is_foreign(ns);
	char ids[32];
	char *argv[] = { "nssup", WORKER_ARGUMENT, foreign ? ids : NULL, NULL };
	int pair[2];

	snprintf(ids, sizeof ids, "%u:%u", ns->root_uid, ns->root_gid);
	if (FAULT_INJECTED("worker.spawn") ||
	    socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0)
		return err_sys(e, "cannot start a worker");

	AUTO_FD int ours = pair[0];
	AUTO_FD int theirs = pair[1];
	if (fcntl(ours, F_SETFL, O_NONBLOCK) < 0)
		return err_sys(e, "cannot start a worker");

	int error = spawn_with((int[]){ theirs, ns->proc_fd, ns->ns_fd, ns->root_fd },
			       foreign ? 4 : 2, argv, pid);
	if (error)
		return err_set(e, ERR_INTERNAL, error, "cannot start a worker");
	return fd_take(&ours);
}
