#include "nsutil/mntns.h"

#include <fcntl.h>
#include <linux/securebits.h>
#include <sched.h>
#include <signal.h>
#include <stdalign.h>
#include <string.h>
#include <sys/fsuid.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "nsutil/child.h"
#include "nsutil/fd.h"
#include "nsutil/path.h"

/* The kernel gives the first process namespace this fixed inode number. */
#define INITIAL_PID_NAMESPACE 0xEFFFFFFCU

int mntns_open_own(struct mntns *ns, struct err *e)
{
	*ns = MNTNS_CLOSED;
	ns->proc_fd = open("/proc", O_PATH | O_DIRECTORY | O_CLOEXEC);
	if (ns->proc_fd >= 0 && faccessat(ns->proc_fd, "self/mountinfo", F_OK, 0) == 0)
		return 0;
	err_fill(e, ERR_STATE, errno, "cannot find '/proc/self/mountinfo'");
	mntns_close(ns);
	return err_hint(e, "mount /proc");
}

void mntns_close(struct mntns *ns)
{
	fd_close(&ns->ns_fd);
	fd_close(&ns->root_fd);
	fd_close(&ns->proc_fd);
	fd_close(&ns->pid_fd);
	fd_close(&ns->process_fd);
	free(ns->uids);
	free(ns->gids);
	*ns = MNTNS_CLOSED;
}

bool mntns_sees_all_processes(const struct mntns *ns)
{
	struct stat pids;

	return fstatat(ns->proc_fd, "1/ns/pid", &pids, 0) == 0 &&
	       pids.st_ino == INITIAL_PID_NAMESPACE;
}

bool mntns_is_host(const struct mntns *ns)
{
	if (!mntns_sees_all_processes(ns))
		return false;
	return mntns_is_foreign(ns)
		       ? path_same_file(ns->proc_fd, "1/ns/mnt", ns->ns_fd, "")
		       : path_same_file(ns->proc_fd, "1/ns/mnt", ns->proc_fd, "self/ns/mnt");
}

/* A filesystem of a user namespace refuses a file of the host's root, and the container could not
 * use one anywhere else. */
static int create_files_as(uid_t uid, gid_t gid, struct err *e)
{
	if (uid == 0 && gid == 0)
		return 0;

	int bits = prctl(PR_GET_SECUREBITS);
	if (prctl(PR_SET_SECUREBITS, (long)bits | SECBIT_NO_SETUID_FIXUP) < 0)
		return err_sys(e, "cannot keep capabilities; nssup needs CAP_SETPCAP");
	setfsgid(gid);
	setfsuid(uid);
	if ((gid_t)setfsgid(-1) != gid || (uid_t)setfsuid(-1) != uid)
		return err_set(e, ERR_STATE, 0,
			       "cannot act as the container's root; nssup needs CAP_SETUID and "
			       "CAP_SETGID");
	return 0;
}

int mntns_enter(struct mntns *ns, struct err *e)
{
	if (!mntns_is_foreign(ns))
		return 0;
	/* The first time stamp in a log line would read the container's /etc/localtime. */
	tzset();
	if (create_files_as(ns->root_uid, ns->root_gid, e) < 0)
		return -1;
	prctl(PR_SET_DUMPABLE, 0L);
	if (setns(ns->ns_fd, CLONE_NEWNS) < 0)
		return err_sys(e, "cannot enter the container's mount namespace");
	if (fchdir(ns->root_fd) < 0 || chroot(".") < 0)
		return err_sys(e, "cannot enter the container's root directory");
	fd_close(&ns->ns_fd);
	fd_close(&ns->root_fd);
	ns->entered = true;
	return 0;
}

struct child_outcome {
	int result;
	struct err err;
	alignas(max_align_t) char data[];
};

/* With CLONE_FILES in `flags`, what the child opens is open in the parent. */
static int run_in_child(const struct mntns *ns, unsigned long flags, mntns_work *work, void *data,
			size_t size, struct err *e)
{
	struct child_outcome *shared = mmap(NULL, sizeof *shared + size, PROT_READ | PROT_WRITE,
					    MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	if (shared == MAP_FAILED)
		return err_nomem(e);
	shared->result = err_set(&shared->err, ERR_INTERNAL, 0, "the helper process died");
	memcpy(shared->data, data, size);

	/* A worker's child dies with it, or it would act after the deadline. Entering may clear the
	 * setting, so the child makes it afterwards. */
	int death_signal = 0;
	prctl(PR_GET_PDEATHSIG, &death_signal);

	pid_t parent = getpid();
	pid_t child = flags ? (pid_t)syscall(SYS_clone, flags | SIGCHLD, 0, 0, 0, 0) : fork();
	if (child == 0) {
		struct mntns inside = *ns;

		inside.ns_fd = fcntl(ns->ns_fd, F_DUPFD_CLOEXEC, 0);
		inside.root_fd = fcntl(ns->root_fd, F_DUPFD_CLOEXEC, 0);
		if (inside.ns_fd >= 0 && mntns_enter(&inside, &shared->err) == 0 &&
		    prctl(PR_SET_PDEATHSIG, (long)death_signal) == 0 && getppid() == parent)
			shared->result = work(&inside, shared->data, &shared->err);
		fd_close(&inside.ns_fd);
		fd_close(&inside.root_fd);
		_exit(0);
	}
	if (child < 0)
		err_fill(&shared->err, ERR_INTERNAL, errno, "cannot start a helper process");
	else
		child_wait(child);

	int result = shared->result;
	memcpy(data, shared->data, size);
	if (result < 0)
		*e = shared->err;
	munmap(shared, sizeof *shared + size);
	return result;
}

int mntns_run(const struct mntns *ns, mntns_work *work, void *data, size_t size, struct err *e)
{
	return mntns_is_foreign(ns) ? run_in_child(ns, 0, work, data, size, e) : work(ns, data, e);
}

/* The file keeps the namespace and the root that its opener had. */
static int open_mountinfo(const struct mntns *inside, void *unused, struct err *e)
{
	(void)unused;
	int fd = openat(inside->proc_fd, "self/mountinfo", O_RDONLY | O_CLOEXEC);

	return fd < 0 ? err_sys(e, "cannot open the mount table") : fd;
}

int mntns_open_mountinfo(const struct mntns *ns, struct err *e)
{
	char nothing = 0;

	if (mntns_is_foreign(ns))
		return run_in_child(ns, CLONE_FILES, open_mountinfo, &nothing, 0, e);
	return open_mountinfo(ns, NULL, e);
}
