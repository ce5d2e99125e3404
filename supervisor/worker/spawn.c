#include "supervisor/worker/spawn.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>

#include "nsutil/child.h"
#include "nsutil/fault.h"
#include "nsutil/fd.h"
#include "supervisor/worker/bundle.h"
#include "supervisor/worker/job.h"

int worker_spawn(const struct mntns *ns, pid_t *pid, struct err *e)
{
	bool foreign = mntns_is_foreign(ns);
	char ids[32];
	const char *argv[] = { "nssup", WORKER_ARGUMENT, foreign ? ids : NULL, NULL };
	int pair[2];

	snprintf(ids, sizeof ids, "%u:%u", ns->root_uid, ns->root_gid);
	if (FAULT_INJECTED("worker.spawn") ||
	    socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0)
		return err_sys(e, "cannot start a worker");

	AUTO_FD int ours = pair[0];
	AUTO_FD int theirs = pair[1];
	if (fcntl(ours, F_SETFL, O_NONBLOCK) < 0)
		return err_sys(e, "cannot start a worker");

	const int fds[] = { theirs, ns->proc_fd, ns->ns_fd, ns->root_fd };
	*pid = child_spawn(bundle_self(), argv, fds, foreign ? 4 : 2, WORKER_SOCKET_FD);
	return *pid < 0 ? err_sys(e, "cannot start a worker") : fd_take(&ours);
}
