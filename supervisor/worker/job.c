#include "supervisor/worker/job.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "nsutil/fault.h"
#include "nsutil/fd.h"
#include "nsutil/log.h"
#include "nsutil/mount/inspect.h"
#include "nsutil/mount/overmount.h"
#include "nsutil/mount/statmount.h"
#include "nsutil/mount/unstack.h"
#include "nsutil/path.h"
#include "supervisor/worker/program.h"

static bool send_result(const struct job_result *result)
{
	return fd_send_with(WORKER_SOCKET_FD, result, sizeof *result, result->fd) == 0;
}

/* The supervisor stops a walk by shutting its side of the socket, or by dying. */
static bool report_progress(const struct own_counts *counts, void *unused)
{
	(void)unused;
	struct job_result progress = { .status = JOB_RUNNING, .fd = -1, .own.counts = *counts };
	struct pollfd socket = { .fd = WORKER_SOCKET_FD, .events = POLLIN };

	return poll(&socket, 1, 0) == 0 && send_result(&progress);
}

static int own(const struct mntns *ns, const struct job *job, struct job_result *result)
{
	struct own_options options = { .proc_fd = ns->proc_fd,
				       .distrust_root = job->own.distrust_root,
				       .progress = report_progress };
	struct err *e = &result->err;
	struct statx status;

	AUTO_FD int parent = path_open_parent(job->path, e);
	if (parent < 0)
		return -1;

	AUTO_FD int root = openat(parent, path_last_name(job->path),
				  O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
	if (root < 0 || statx(root, "", AT_EMPTY_PATH, STATX_TYPE, &status) < 0)
		return err_sys(e, "cannot open '%s'", job->path);
	if (job->own.must_be_mounted &&
	    (status.stx_attributes_mask & ~status.stx_attributes & STATX_ATTR_MOUNT_ROOT))
		return err_set(e, ERR_PENDING, 0, "'%s' is no longer mounted", job->path);

	/* Killed between a chown and its chmod, a walk would cost a file its set-ID bits. */
	prctl(PR_SET_PDEATHSIG, 0);
	int done = own_apply(root, &job->own.spec, &options, &result->own, e);
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	return done;
}

static int overmount(const struct mntns *ns, const struct job *job, struct err *e)
{
	AUTO_FD int tree = own_map_is_empty(&job->map)
				   ? mount_clone(job->overmount.source, 0, e)
				   : own_map_clone(ns, job->overmount.source, &job->map, e);

	return tree < 0 ? -1 : mount_overmount(ns, job->path, job->overmount.anchor, tree, e);
}

static struct broker_answer ask_supervisor(const struct broker_question *question)
{
	struct job_result message = { .status = JOB_RUNNING, .fd = -1, .question = *question };
	struct broker_answer answer;

	if (!send_result(&message) ||
	    TEMP_FAILURE_RETRY(recv(WORKER_SOCKET_FD, &answer, sizeof answer, 0)) != sizeof answer)
		return (struct broker_answer){ .abandon = true };
	return answer;
}

static int broker(const struct mntns *ns, const struct job *job, struct job_result *result,
		  int *spent)
{
	if (broker_perform(ns->proc_fd, &job->broker, ask_supervisor, &result->broker, spent,
			   &result->err) == 0)
		return 0;
	log_error("worker: %s", result->err.msg);
	_exit(1);
}

static struct keeper_client keeper_of(const struct mntns *ns, const struct job *job,
				      struct job_result *result)
{
	return (struct keeper_client){ .ns = ns,
				       .target = job->path,
				       .task = &job->keeper,
				       .state_dir = job->fds.list[0],
				       .report = &result->keeper,
				       .connection = &result->fd };
}

static int perform(const struct mntns *ns, const struct job *job, struct job_result *result,
		   int *spent)
{
	const struct keeper_client keeper = keeper_of(ns, job, result);
	struct err *e = &result->err;

	switch (job->kind) {
	case JOB_INSPECT:
		return mount_inspect(ns, job->path, &result->view, e);
	case JOB_PROBE:
		/* The probe's short deadline starts now, however long we took to get here. */
		send_result(result);
		if (job->fds.count > 0)
			return keeper_probe(&keeper, &result->probe, e);
		result->probe = mount_probe(job->path);
		return 0;
	case JOB_SHRINK:
		return mount_shrink(job->path, e);
	case JOB_RESOLVE:
		return path_resolve(result->resolved, job->path, e);
	case JOB_MAKE_DIR:
		return path_make_dirs(job->path, strlen(job->path), job->make.existing,
				      job->make.mode, e);
	case JOB_REMOVE_DIR:
		return path_remove_dir(job->path, e);
	case JOB_UNSTACK_COPIES:
		return mount_unstack(ns, job->path, REMOVE_COPIES, 0, e);
	case JOB_UNSTACK_TO:
		return mount_unstack(ns, job->path, REMOVE_ABOVE_KEEP, job->keep, e);
	case JOB_FLATTEN:
		return mount_flatten(ns, job->path, e);
	case JOB_MAKE_READ_ONLY:
		return mount_make_read_only(ns, job->path, e);
	case JOB_USERS:
		return mount_users_find(ns, job->path, job->users, &result->users, e);
	case JOB_BINDS:
		return result->binder = binds_find(ns, job->path, &job->binds, e);
	case JOB_VISIBLE:
		return result->visible = binds_can_be_made_by(ns, job->path, job->viewer, e);
	case JOB_UNMOUNT:
		return mount_unstack(ns, job->path, REMOVE_UNUSED, 0, e);
	case JOB_UNMOUNT_INSIDE:
		return mount_remove_inside(ns, job->path, e);
	case JOB_DETACH_DEAD:
		return mount_unstack(ns, job->path, REMOVE_DEAD, 0, e);
	case JOB_ISOLATE:
		return mount_isolate(job->path, e);
	case JOB_PIN:
		result->fd = mount_clone(job->path, 0, e);
		result->mount_id = statmount_unique_id(result->fd, "");
		return result->fd;
	case JOB_OVERMOUNT:
		return overmount(ns, job, e);
	case JOB_HOLDERS:
		return result->fd = holders_find(ns, &job->devices, e);
	case JOB_HEAL_HOLDER:
		return result->holder = holder_heal(ns, &job->holder, job->path, e);
	case JOB_DETACH_ALL:
		return mount_unstack(ns, job->path, job->abort ? ABORT_ALL : REMOVE_ALL, 0, e);
	case JOB_DETACH_UPPER:
		return mount_unstack(ns, job->path, REMOVE_ALL, 1, e);
	case JOB_OWN:
		return own(ns, job, result);
	case JOB_PLAN_MAP:
		return own_map_plan(ns, job->path, &job->plan_map.spec, job->plan_map.reader,
				    &result->map_plan, e);
	case JOB_MAP:
		return own_map_apply(ns, job->path, &job->map, job->alone, e);
	case JOB_ATTACH_MAP:
		return own_map_attach(ns, job->overmount.source, job->path, &job->map, e);
	case JOB_STOP_PROPAGATION:
		return mount_stop_propagation(job->path, e);
	case JOB_KEEPER_START:
		return keeper_start(&keeper, job->fds.list[1], e);
	case JOB_KEEPER_ATTACH:
		return keeper_attach(&keeper, e);
	case JOB_KEEPER_RELEASE:
		return keeper_release(&keeper, e);
	case JOB_BROKER:
		return broker(ns, job, result, spent);
	}
	return err_set(e, ERR_INTERNAL, 0, "unknown job %d", job->kind);
}

int worker_main(const char *foreign)
{
	static const int given[] = { WORKER_SOCKET_FD, WORKER_PROC_FD, WORKER_NS_FD,
				     WORKER_ROOT_FD };
	struct mntns ns = MNTNS_CLOSED;
	struct err e;
	struct job job;

	ns.proc_fd = WORKER_PROC_FD;
	if (foreign) {
		char *colon;

		ns.ns_fd = WORKER_NS_FD;
		ns.root_fd = WORKER_ROOT_FD;
		ns.root_uid = (uid_t)strtoul(foreign, &colon, 10);
		ns.root_gid = (gid_t)strtoul(colon + (*colon == ':'), NULL, 10);
	}
	fd_close_others(given, foreign ? 4 : 2);
	prctl(PR_SET_NAME, "nssup-worker");
	prctl(PR_SET_DUMPABLE, 0);
	umask(0);
	if (mntns_enter(&ns, &e) < 0) {
		log_error("worker: %s", e.msg);
		return 1;
	}
	/* Only now, since a change of ids clears it. */
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	CRASH_POINT("worker.start");
	if (chdir("/") < 0)
		return 1;
	send(WORKER_SOCKET_FD, "", WORKER_GREETING_SIZE, MSG_NOSIGNAL);
	/* Between jobs the working directory is "/", so that it keeps no mount busy. */
	for (struct fd_list fds = { .count = 0 };
	     fd_receive_list(WORKER_SOCKET_FD, &job, sizeof job, &fds) == sizeof job;) {
		struct job_result result;
		AUTO_FD int spent = -1;

		/* An initialiser would clear only the first member of its union. */
		memset(&result, 0, sizeof result);
		result.fd = -1;
		job.fds = fds;
		job.path[sizeof job.path - 1] = '\0';
		result.status = perform(&ns, &job, &result, &spent) < 0 ? JOB_FAILED : JOB_DONE;
		fd_list_close(&fds);
		if (result.status == JOB_FAILED)
			fd_close(&result.fd);
		if (chdir("/") < 0 || !send_result(&result))
			break;
		fd_close(&result.fd);
	}
	return 0;
}

int worker_spawn(const struct mntns *ns, pid_t *pid, struct err *e)
{
	bool foreign = mntns_is_foreign(ns);
	char ids[32];
	const char *arguments[] = { WORKER_ARGUMENT, foreign ? ids : NULL };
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
	*pid = program_spawn(arguments, fds, foreign ? 4 : 2, e);
	return *pid < 0 ? err_wrap(e, "cannot start a worker") : fd_take(&ours);
}
