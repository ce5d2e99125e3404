#include "supervisor/container/hook/resident.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/param.h>
#include <sys/pidfd.h>
#include <sys/stat.h>
#include <unistd.h>

#include "nsutil/cgroup.h"
#include "nsutil/clock.h"
#include "nsutil/container.h"
#include "nsutil/fd.h"
#include "nsutil/log.h"
#include "nsutil/path.h"
#include "supervisor/container/hook/runtime.h"
#include "supervisor/container/hook/tenancy.h"
#include "supervisor/daemon/logfile.h"
#include "supervisor/daemon/supervisor.h"
#include "supervisor/state/checkpoint/store.h"
#include "supervisor/worker/signals.h"

enum {
	LONGEST_PAUSE_MS = 50
};

struct resident {
	struct hook *hook;
	int report;  /* takes a struct err, with no message if all is well */
	int program; /* the runtime's, which the container's process runs until it is started */
	int pause_ms;
	struct supervisor *supervisor;
	struct event *timer;
};

static void report(struct resident *r, const struct err *e)
{
	fd_write_all(r->report, e, sizeof *e);
	fd_close(&r->report);
}

static void kill_container(const struct mntns *ns, const struct err *e)
{
	if (pidfd_has_ended(ns->pid_fd, 0))
		return;
	log_error("killing the container: %s", e->msg);
	pidfd_send_signal(ns->pid_fd, SIGKILL, NULL, 0);
}

/* No event tells of another process's exec. */
static bool has_started(struct resident *r, const struct mntns *ns)
{
	r->pause_ms = MIN(r->pause_ms + 1, LONGEST_PAUSE_MS);
	return !path_same_file(r->program, "", ns->process_fd, "exe");
}

static int settle(const struct resident *r, const struct mntns *ns)
{
	struct err e;

	if (pidfd_has_ended(ns->pid_fd, 0) || hook_prepare(r->hook, ns, &e) == 0)
		return 0;
	kill_container(ns, &e);
	return -1;
}

static int only_settle(struct resident *r)
{
	const struct mntns *ns = &r->hook->ns;

	/* The container's own log is the one place where a message would be found. */
	if (hook_borrow_stderr(ns->pid_fd) < 0)
		dup2(STDOUT_FILENO, STDERR_FILENO);
	report(r, &(struct err){ 0 });
	while (!has_started(r, ns) && !pidfd_has_ended(ns->pid_fd, r->pause_ms))
		continue;
	return settle(r, ns) < 0;
}

static void on_timer(evutil_socket_t fd, short what, void *arg)
{
	(void)fd, (void)what;
	struct resident *r = arg;
	const struct mntns *ns = &r->supervisor->node->ns;
	struct timeval pause = clock_timeval(r->pause_ms);

	if (!has_started(r, ns))
		evtimer_add(r->timer, &pause);
	else if (settle(r, ns) == 0)
		link_connect(r->supervisor->link);
}

static int open_log(int state_dir, struct err *e)
{
	renameat(state_dir, "log", state_dir, "log.previous");

	AUTO_FD int log = openat(state_dir, "log",
				 O_WRONLY | O_CREAT | O_APPEND | O_NOFOLLOW | O_CLOEXEC, 0600);
	if (log < 0 || dup2(log, STDERR_FILENO) < 0)
		return err_sys(e, "cannot open 'log' in the state directory");
	return 0;
}

/* It shares its disk with the checkpoint. */
static void limit_log(void *store)
{
	struct stat status;

	if (fstat(STDERR_FILENO, &status) == 0 && status.st_size >= LOGFILE_FILE_LIMIT)
		open_log(store_dir_fd(store), &(struct err){ 0 });
}

/* Returns the descriptor that holds the tenancy. */
static int move_in(struct resident *r, struct err *e)
{
	struct supervisor *s = r->supervisor;
	int state_dir = store_dir_fd(s->node->volumes.store);

	if (open_log(state_dir, e) < 0)
		return -1;
	log_observe(limit_log, s->node->volumes.store);
	log_info("supervising the container '%s', process %d", r->hook->state.id, s->node->ns.pid);
	if (cgroup_leave(e) < 0)
		log_warn("staying in the runtime's cgroup, and so ending with it: %s", e->msg);
	if (r->hook->unsettled) {
		r->timer = evtimer_new(s->base, on_timer, r);
		if (!r->timer)
			return err_nomem(e);
		event_active(r->timer, EV_TIMEOUT, 0);
	}
	return tenancy_begin(state_dir, &r->hook->state, e);
}

static int supervise(struct resident *r)
{
	struct supervisor_options options = { .serve = true,
					      .container = &r->hook->ns,
					      .connect_later = r->hook->unsettled };
	struct err e;
	int status = 1;

	r->supervisor = supervisor_open(r->hook->settings, &options, &e);

	/* Left open: its lock must last until this process has ended. */
	int tenancy = r->supervisor ? move_in(r, &e) : -1;
	if (tenancy >= 0) {
		report(r, &(struct err){ 0 });
		status = supervisor_run(r->supervisor);
	}
	if (r->timer)
		event_free(r->timer);
	log_observe(NULL, NULL);
	supervisor_close(r->supervisor);
	if (tenancy < 0)
		report(r, &e);
	return status;
}

static int reside(struct resident *r)
{
	const struct mntns *ns = &r->hook->ns;
	const int keep[] = { r->report,   r->program, ns->ns_fd,     ns->root_fd,
			     ns->proc_fd, ns->pid_fd, ns->process_fd };
	struct err e;

	fd_close_others(keep, ARRAY_SIZE(keep));
	signals_reset();
	umask(022);

	int null = open("/dev/null", O_RDWR | O_CLOEXEC);
	if (null < 0 || dup2(null, STDIN_FILENO) < 0 || dup2(null, STDOUT_FILENO) < 0 ||
	    close(null) < 0 || setsid() < 0 || chdir("/") < 0) {
		(void)err_sys(&e, "cannot detach from the runtime");
		report(r, &e);
		return 1;
	}
	return r->hook->supervise ? supervise(r) : only_settle(r);
}

int resident_start(struct hook *hook, struct err *e)
{
	int ends[2];

	AUTO_FD int program = openat(hook->ns.process_fd, "exe", O_PATH | O_CLOEXEC);
	if (program < 0 || pipe2(ends, O_CLOEXEC) < 0)
		return err_sys(e, "cannot watch the container's process");

	AUTO_FD int answer = ends[0];
	pid_t child = fork();
	if (child == 0)
		exit(reside(
			&(struct resident){ .hook = hook, .report = ends[1], .program = program }));
	fd_close(&ends[1]);
	if (child < 0)
		return err_sys(e, "cannot start a process");
	if (TEMP_FAILURE_RETRY(read(answer, e, sizeof *e)) != sizeof *e)
		return err_set(e, ERR_INTERNAL, 0,
			       "the supervisor died as it started; see 'log' in '%s'",
			       hook->settings->state_dir);
	return *e->msg ? -1 : 0;
}
