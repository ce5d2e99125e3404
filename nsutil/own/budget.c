#include "nsutil/own/budget.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sched.h>
#include <sys/param.h>
#include <sys/vfs.h>

#include "nsutil/fd.h"
#include "nsutil/own/queue.h"

enum {
	/* What a thread needs beside its levels: a deep walk, and its share of the queue. */
	SPARE_FDS = 3 + OWN_QUEUE_SLOTS_PER_THREAD,
	MAX_FDS = OWN_MAX_THREADS * (OWN_MAX_LEVELS + SPARE_FDS)
};

static bool waits_for_a_server(int fd)
{
	static const uint32_t types[] = {
		NFS_SUPER_MAGIC, FUSE_SUPER_MAGIC, CEPH_SUPER_MAGIC,
		V9FS_MAGIC,      CIFS_SUPER_MAGIC, SMB2_SUPER_MAGIC,
	};
	struct statfs fs;

	if (fstatfs(fd, &fs) < 0)
		return false;
	for (size_t i = 0; i < ARRAY_SIZE(types); i++) {
		if ((uint32_t)fs.f_type == types[i])
			return true;
	}
	return false;
}

static unsigned good_thread_count(int root_fd)
{
	cpu_set_t cpus;

	if (waits_for_a_server(root_fd) || sched_getaffinity(0, sizeof(cpus), &cpus) < 0)
		return OWN_MAX_THREADS;
	return MAX(CPU_COUNT(&cpus), 2);
}

/* This also grows the descriptor table now; with threads running that would stall them all. */
static unsigned count_free_fds(int fd)
{
	int copies[MAX_FDS];
	unsigned count = 0;

	while (count < MAX_FDS && (copies[count] = fcntl(fd, F_DUPFD_CLOEXEC, 0)) >= 0)
		count++;
	for (unsigned i = 0; i < count; i++)
		fd_close(&copies[i]);
	return count;
}

int own_budget_plan(int root_fd, unsigned threads, struct own_budget *budget, struct err *e)
{
	unsigned fds = count_free_fds(root_fd);
	unsigned wanted = threads ? threads : good_thread_count(root_fd);
	unsigned affordable = MIN(fds / (SPARE_FDS + 1), OWN_MAX_THREADS);

	budget->threads = MIN(wanted, affordable);
	if (budget->threads == 0)
		return err_set(e, ERR_STATE, 0,
			       "a walk needs %d free descriptors and has %u; raise `ulimit -n`",
			       SPARE_FDS + 1, fds);
	budget->levels = MIN(fds / budget->threads - SPARE_FDS, OWN_MAX_LEVELS);
	return 0;
}
