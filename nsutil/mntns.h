/* mntns.h: a handle on a mount namespace and a root directory, nssup's own or a container's.
 *
 * Everything that looks at or changes mounts does so through a handle. A handle on a foreign
 * namespace pins its mounts: close it when the container ends. */
#pragma once

#include <stdbool.h>

#include "nsutil/idmap.h"

struct mntns {
	int ns_fd;   /* -1 for the namespace that this process is in */
	int root_fd; /* likewise */
	int proc_fd; /* nssup's own /proc: a container's is not trusted */

	/* For a container (container.h). */
	pid_t pid;
	int pid_fd, process_fd;    /* its pidfd, and its directory in /proc */
	struct idmap *uids, *gids; /* NULL unless it has a user namespace of its own */
	uid_t root_uid;            /* whose are the files that are created inside */
	gid_t root_gid;
	bool entered; /* this process is inside, where no file can be trusted */
};

#define MNTNS_CLOSED                                                                               \
	((struct mntns){                                                                           \
		.ns_fd = -1, .root_fd = -1, .proc_fd = -1, .pid_fd = -1, .process_fd = -1 })

int mntns_open_own(struct mntns *ns, struct err *e);
void mntns_close(struct mntns *ns);
#define AUTO_MNTNS __attribute__((cleanup(mntns_close)))

static inline bool mntns_is_foreign(const struct mntns *ns)
{
	return ns->ns_fd >= 0;
}

/* Whether nssup's /proc is that of the host's process namespace. */
bool mntns_sees_all_processes(const struct mntns *ns);

/* Whether this is the namespace of the machine's init process, and not a container's. */
bool mntns_is_host(const struct mntns *ns);

/* Moves the calling process, which must have one thread, into the namespace and its root for
 * good. The handle then stands for the process's own namespace. The process keeps the host's user
 * namespace and its capabilities, and must load and execute nothing from then on. */
int mntns_enter(struct mntns *ns, struct err *e);

/* Runs `work` inside the namespace, in a child process if it is foreign, and waits for it. `data`
 * is `size` bytes that are copied back: `work` must not leave pointers to its heap there. */
typedef int mntns_work(const struct mntns *inside, void *data, struct err *e);
int mntns_run(const struct mntns *ns, mntns_work *work, void *data, size_t size, struct err *e);

/* Opens the namespace's mountinfo, with paths as seen from its root. */
int mntns_open_mountinfo(const struct mntns *ns, struct err *e);
