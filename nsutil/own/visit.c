#include "nsutil/own/visit.h"

#include <string.h>
#include <sys/stat.h>

#include "nsutil/fd.h"

void own_job_init(struct own_job *job)
{
	for (size_t i = 0; i < ARRAY_SIZE(job->visitors); i++)
		job->visitors[i].job = job;
	for (size_t i = 0; i < ARRAY_SIZE(job->inode_locks); i++)
		job->inode_locks[i] = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
}

struct own_counts own_job_counts(const struct own_job *job)
{
	struct own_counts counts = { .seen = 1 }; /* the root */

	for (size_t i = 0; i < ARRAY_SIZE(job->visitors); i++) {
		counts.changed += job->visitors[i].changed;
		counts.failed += job->visitors[i].failed;
		counts.seen += job->visitors[i].seen;
	}
	return counts;
}

void own_job_report(struct own_job *job)
{
	struct own_counts counts = own_job_counts(job);

	if (job->options->progress && !job->options->progress(&counts, job->options->context))
		job->stop = true;
}

static void count(_Atomic uint64_t *counter)
{
	atomic_fetch_add_explicit(counter, 1, memory_order_relaxed);
}

void own_visit_fail(struct own_visitor *visitor, const char *verb, int dir_fd, const char *name,
		    const char *why)
{
	struct own_job *job = visitor->job;
	int cause = why ? 0 : errno;
	char path[800];

	if (cause == ENOENT)
		return;
	count(&visitor->failed);
	if (atomic_exchange(&job->has_error, true))
		return;
	own_describe(job->mount, dir_fd, name, path, sizeof(path));
	err_fill(&job->first_error, ERR_STATE, cause, "cannot %s '%s'%s%s", verb, path,
		 why ? ": " : "", why ? why : "");
}

size_t own_visit_read(struct own_visitor *visitor, int fd, void *buffer, size_t size)
{
	ssize_t length = getdents64(fd, buffer, size);

	if (length >= 0)
		return length;
	own_visit_fail(visitor, "list", fd, "", NULL);
	return 0;
}

static bool is_right(const struct own_job *job, const struct own_inode *inode)
{
	struct own_inode target = own_target(job->spec, inode, false);

	return own_same(inode, &target);
}

/* Numbers the job's first writes from 1, and all later ones 0. */
static unsigned number_write(struct own_job *job)
{
	if (atomic_load_explicit(&job->early_writes, memory_order_relaxed) >= OWN_FEW_WRITES)
		return 0;
	return ++job->early_writes;
}

static void write_and_check(struct own_visitor *visitor, int fd, const struct own_inode *now,
			    const struct own_inode *target, bool is_early)
{
	struct own_job *job = visitor->job;
	bool is_set_gid_file = !S_ISDIR(now->mode) && now->mode & S_ISGID;
	struct own_inode after = *target;

	if (own_write(job->mount, fd, now, target) < 0 ||
	    ((is_early || is_set_gid_file) && own_stat(job->mount, fd, "", &after) < 0)) {
		own_visit_fail(visitor, "change", fd, "", NULL);
	} else if (own_same(&after, now)) {
		own_visit_fail(visitor, "change", fd, "", "the change has no effect");
		job->ignored_writes++;
	} else if (own_lacks_only_set_gid(&after, target)) {
		own_visit_fail(visitor, "change", fd, "", OWN_NEEDS_FSETID);
	} else {
		count(&visitor->changed);
	}
}

static void fix_inode(struct own_visitor *visitor, int fd, const struct own_inode *now)
{
	struct own_job *job = visitor->job;
	struct own_inode target = own_target(job->spec, now, false);

	if (own_same(now, &target))
		return;
	if (job->options->dry_run) {
		count(&visitor->changed);
		return;
	}

	unsigned number = number_write(job);
	write_and_check(visitor, fd, now, &target, number > 0);
	if (number == OWN_FEW_WRITES && job->many_writes)
		job->many_writes(job->context);
}

static void stat_and_fix(struct own_visitor *visitor, int fd)
{
	struct own_inode now;

	if (own_stat(visitor->job->mount, fd, "", &now) < 0)
		own_visit_fail(visitor, "examine", fd, "", NULL);
	else
		fix_inode(visitor, fd, &now);
}

/* Under another name, another thread may be between chown and chmod, with set-ID bits missing. */
static void fix_hard_link(struct own_visitor *visitor, int fd, uint64_t identity)
{
	pthread_mutex_t *lock = &visitor->job->inode_locks[identity % OWN_INODE_LOCKS];

	pthread_mutex_lock(lock);
	stat_and_fix(visitor, fd);
	pthread_mutex_unlock(lock);
}

/* Whatever is written is decided by looking at the pinned inode, never at its name. */
static int visit_pinned(struct own_visitor *visitor, int fd)
{
	struct own_inode now;

	if (own_stat(visitor->job->mount, fd, "", &now) < 0) {
		own_visit_fail(visitor, "examine", fd, "", NULL);
		return -1;
	}
	if (S_ISDIR(now.mode)) {
		int directory = own_open_directory(fd);

		if (directory < 0)
			own_visit_fail(visitor, "open", fd, "", NULL);
		return directory;
	}

	visitor->last_was_wrong = !is_right(visitor->job, &now);
	if (visitor->last_was_wrong && now.has_other_names)
		fix_hard_link(visitor, fd, now.identity);
	else
		fix_inode(visitor, fd, &now);
	return -1;
}

/* One system call settles an entry that is right. Among wrong ones it would only be wasted. */
static bool is_right_by_stat(struct own_visitor *visitor, int dir_fd, const struct dirent64 *entry)
{
	const struct own_mount *mount = visitor->job->mount;
	struct own_inode inode;

	if (visitor->last_was_wrong || entry->d_type == DT_DIR || entry->d_type == DT_UNKNOWN)
		return false;
	return own_stat(mount, dir_fd, entry->d_name, &inode) == 0 && !S_ISDIR(inode.mode) &&
	       is_right(visitor->job, &inode);
}

int own_visit(struct own_visitor *visitor, int dir_fd, const struct dirent64 *entry)
{
	const char *name = entry->d_name;

	if (name[0] == '.' && (strcmp(name, ".") == 0 || strcmp(name, "..") == 0))
		return -1;
	count(&visitor->seen);
	if (is_right_by_stat(visitor, dir_fd, entry))
		return -1;

	AUTO_FD int fd = own_pin(visitor->job->mount, dir_fd, name);
	if (fd >= 0)
		return visit_pinned(visitor, fd);
	if (errno != EXDEV)
		own_visit_fail(visitor, "open", dir_fd, name, NULL);
	return -1;
}

void own_visit_listed(struct own_visitor *visitor, int fd)
{
	if (!own_stopped(visitor))
		stat_and_fix(visitor, fd);
}
