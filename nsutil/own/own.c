#include "nsutil/own/own.h"

#include <inttypes.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "nsutil/fault.h"
#include "nsutil/fd.h"
#include "nsutil/own/root.h"
#include "nsutil/own/thread_pool.h"
#include "nsutil/own/walk.h"

struct own_run {
	struct own_job job;
	struct own_root root;
	struct own_result *result;
	bool mark_failed;
	struct err mark_error;
	int sync_error;
};

const char *own_outcome_name(enum own_outcome outcome)
{
	static const char *const names[] = {
		[OWN_DONE] = "done",           [OWN_ROOT_MATCHES] = "root-matches",
		[OWN_READ_ONLY] = "read-only", [OWN_REFUSED] = "refused",
		[OWN_IGNORED] = "ignored",     [OWN_INCOMPLETE] = "incomplete",
		[OWN_CANCELLED] = "cancelled",
	};

	return names[outcome];
}

static int conclude(struct own_result *result, enum own_outcome outcome, const char *why)
{
	result->outcome = outcome;
	err_fill(&result->error, ERR_STATE, 0, "%s", why);
	return 0;
}

/* Turns the failure in *e, which is about the root, into an outcome if it has one. */
static int classify_root_failure(struct own_result *result, const struct err *e)
{
	switch (e->sys) {
	case EROFS:
		return conclude(result, OWN_READ_ONLY, "the filesystem is read-only");
	case 0:
		result->outcome = OWN_IGNORED;
		result->error = *e;
		err_prepend(&result->error, "the filesystem ignores changes of ownership");
		err_append(&result->error, "set it with mount options");
		break;
	case EPERM:
	case EACCES:
	case EINVAL:
	case ENOSYS:
	case ENOTSUP:
	case EDQUOT:
		result->outcome = OWN_REFUSED;
		result->error = *e;
		err_prepend(&result->error, "the filesystem refuses changes of ownership");
		if (geteuid() != 0)
			err_append(&result->error, "run as root");
		break;
	default:
		return -1;
	}
	result->counts.failed++;
	return 0;
}

/* Marks a root that was right, once the walk has proved to be more than a small repair. */
static void mark_late(void *context)
{
	struct own_run *run = context;

	/* Trying its own ids on the root cannot show that chown is ignored; the entries have. */
	if (run->job.ignored_writes > OWN_FEW_WRITES / 2) {
		err_fill(&run->mark_error, ERR_STATE, 0, "entries are as before after a change");
		run->mark_failed = true;
	} else if (own_root_mark(&run->root, &run->mark_error) < 0) {
		run->mark_failed = run->job.has_error;
	}
	if (run->mark_failed)
		run->job.stop = true;
}

static void sync_work(void *context, unsigned index)
{
	struct own_run *run = context;

	(void)index;
	if (FAULT_INJECTED("own.sync") || syncfs(run->root.fd) < 0)
		run->sync_error = errno;
}

/* After a power cut the root must not be found finished with its children unwritten. */
static int sync_children(struct own_run *run, struct err *e)
{
	struct own_thread_pool pool = { 1, sync_work, run, &run->job };

	CRASH_POINT("own.sync.before");
	if (own_thread_pool_run(&pool, e) < 0)
		return -1;
	if (run->sync_error)
		return err_set(e, ERR_INTERNAL, run->sync_error, "cannot sync the filesystem");
	CRASH_POINT("own.sync.after");
	return 0;
}

static void report_walk(struct own_run *run)
{
	struct own_result *result = run->result;

	if (run->job.stop) {
		conclude(result, OWN_CANCELLED, "the walk was stopped");
	} else if (run->job.has_error) {
		result->outcome = OWN_INCOMPLETE;
		result->error = run->job.first_error;
		err_prepend(&result->error, "%" PRIu64 " of %" PRIu64 " entries failed, the first",
			    result->counts.failed, result->counts.seen);
	}
}

/* Leaves the root telling the truth about the walk that has ended. */
static int finish_root(struct own_run *run, struct err *e)
{
	struct own_root *root = &run->root;
	struct own_result *result = run->result;

	if (run->mark_failed) {
		*e = run->mark_error;
		return classify_root_failure(result, e);
	}
	report_walk(run);
	if (result->outcome == OWN_DONE && (root->is_marked || result->counts.changed > 0)) {
		if (sync_children(run, e) < 0)
			return -1;
		report_walk(run);
	}
	if (result->outcome != OWN_DONE && !root->is_marked && own_root_mark(root, e) < 0)
		return 0; /* the outcome tells of the first trouble */
	if (result->outcome == OWN_CANCELLED)
		return 0;

	if ((result->outcome == OWN_DONE ? own_root_finish : own_root_finish_partly)(root, e) < 0)
		return classify_root_failure(result, e);
	result->counts.changed += !own_root_is_right(root);
	return 0;
}

static int apply_to_tree(struct own_run *run, struct err *e)
{
	const struct own_options *options = run->job.options;
	struct own_result *result = run->result;
	struct own_root *root = &run->root;
	struct own_budget budget;

	AUTO_FD int fd = own_open_directory(root->fd);
	if (fd < 0) {
		err_fill(e, ERR_STATE, errno, "cannot read the root");
		return classify_root_failure(result, e);
	}
	root->fd = fd;

	bool finished = !options->distrust_root && own_root_is_finished(root);
	if (finished && root->spec->change == OWN_CHANGE_ON_ROOT_MISMATCH)
		return conclude(result, OWN_ROOT_MATCHES, "the root already matches");
	if (own_budget_plan(fd, options->threads, &budget, e) < 0)
		return -1;

	if (finished)
		run->job.many_writes = mark_late;
	else if (!options->dry_run && own_root_mark(root, e) < 0)
		return classify_root_failure(result, e);

	if (own_walk(&run->job, fd, &budget, e) < 0)
		return -1;
	result->counts = own_job_counts(&run->job);
	if (!options->dry_run)
		return finish_root(run, e);
	result->counts.changed += !own_root_is_right(root);
	report_walk(run);
	return 0;
}

static int apply_to_root(struct own_run *run, struct err *e)
{
	if (own_root_is_right(&run->root))
		return 0;
	if (!run->job.options->dry_run && own_root_set(&run->root, e) < 0)
		return classify_root_failure(run->result, e);
	run->result->counts.changed = 1;
	return 0;
}

static int apply(struct own_run *run, struct err *e)
{
	const struct ownership_spec *spec = run->root.spec;
	struct own_root *root = &run->root;
	struct statvfs fs;

	if (own_stat(root->mount, root->fd, "", &root->found) < 0 || fstatvfs(root->fd, &fs) < 0)
		return err_sys(e, "cannot examine the directory");
	if (!S_ISDIR(root->found.mode))
		return err_set(e, ERR_INVALID, ENOTDIR, "cannot apply ownership");
	run->result->counts.seen = 1;

	if (fs.f_flag & ST_RDONLY)
		return conclude(run->result, OWN_READ_ONLY, "the filesystem is read-only");
	if (spec->change == OWN_CHANGE_ROOT_ONLY || (!spec->has_owner && !spec->has_group))
		return apply_to_root(run, e);
	return apply_to_tree(run, e);
}

int own_apply(int root_fd, const struct ownership_spec *spec, const struct own_options *options,
	      struct own_result *result, struct err *e)
{
	struct own_mount mount;
	struct own_run run = {
		.job = { .spec = spec, .options = options, .mount = &mount, .context = &run },
		.root = { .spec = spec, .mount = &mount, .fd = root_fd },
		.result = result,
	};

	*result = (struct own_result){ .outcome = OWN_DONE };
	own_job_init(&run.job);

	int status = own_mount_open(&mount, root_fd, options->proc_fd, e);
	if (status == 0)
		status = apply(&run, e);
	fd_close(&mount.fds_fd);
	return status;
}
