#include "supervisor/container/hook/hook_daemon.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/param.h>
#include <sys/pidfd.h>
#include <sys/stat.h>
#include <unistd.h>

#include "nsutil/cgroup.h"
#include "nsutil/child.h"
#include "nsutil/container.h"
#include "nsutil/fd.h"
#include "nsutil/log.h"
#include "nsutil/path.h"
#include "proto/grpc/events.h"
#include "supervisor/container/hook/container_lock.h"
#include "supervisor/container/hook/hook.h"
#include "supervisor/container/hook/hook_log.h"
#include "supervisor/daemon/supervisor.h"
#include "supervisor/plugin/endpoint.h"
#include "supervisor/state/checkpoint/writer.h"
#include "supervisor/worker/signals.h"

enum {
	LONGEST_PAUSE_MS = 50
};

struct hook_daemon {
	struct hook *hook;
	int report;  /* takes a struct err, with no message if all is well */
	int program; /* the runtime's, which the container's process runs until it is started */
	int pause_ms;
	struct supervisor *supervisor;
	struct event *timer;
	char lock_dir[ENDPOINT_PATH_SIZE]; /* empty if the state directory has the lock */
};

static void report(struct hook_daemon *d, const struct err *e)
{
	fd_write_all(d->report, e, sizeof *e);
	fd_close(&d->report);
}

static void kill_container(const struct mntns *ns, const struct err *e)
{
	if (pidfd_has_ended(ns->pid_fd, 0))
		return;
	log_error("killing the container: %s", e->msg);
	pidfd_send_signal(ns->pid_fd, SIGKILL, NULL, 0);
}

/* No event tells of another process's exec. */
static bool has_started(struct hook_daemon *d, const struct mntns *ns)
{
	d->pause_ms = MIN(d->pause_ms + 1, LONGEST_PAUSE_MS);
	return !path_same_file(d->program, "", ns->process_fd, "exe");
}

static int prepare_again(const struct hook_daemon *d, const struct mntns *ns)
{
	struct err e;

	if (pidfd_has_ended(ns->pid_fd, 0) || hook_prepare(d->hook, ns, &e) == 0)
		return 0;
	kill_container(ns, &e);
	return -1;
}

static int only_prepare_again(struct hook_daemon *d)
{
	const struct mntns *ns = &d->hook->ns;

	/* The container's own log is the one place where a message would be found. */
	if (hook_borrow_stderr(ns->pid_fd) < 0)
		dup2(STDOUT_FILENO, STDERR_FILENO);
	report(d, &(struct err){ 0 });
	while (!has_started(d, ns) && !pidfd_has_ended(ns->pid_fd, d->pause_ms))
		continue;
	return prepare_again(d, ns) < 0;
}

static void on_timer(evutil_socket_t fd, short what, void *arg)
{
	(void)fd, (void)what;
	struct hook_daemon *d = arg;
	const struct mntns *ns = &d->supervisor->node->ns;

	if (!has_started(d, ns))
		timer_start(d->timer, d->pause_ms);
	else if (prepare_again(d, ns) == 0)
		link_connect(d->supervisor->link);
}

/* Returns the descriptor that holds the container lock. */
static int start_supervising(struct hook_daemon *d, struct err *e)
{
	struct supervisor *s = d->supervisor;
	const struct writer *writer = s->node->volumes.writer;
	struct err cgroup_error;
	/* First, so that the log's process leaves too. */
	bool stays = cgroup_leave(&cgroup_error) < 0;

	if (hook_log_start(writer_dir_fd(writer), e) < 0)
		return -1;
	log_info("supervising the container '%s', process %d", d->hook->state.id, s->node->ns.pid);
	if (stays)
		log_warn("staying in the runtime's cgroup, and so ending with it: %s",
			 cgroup_error.msg);
	if (writer_problem(writer))
		log_warn("%s", writer_problem(writer)->msg);
	if (d->hook->unsettled) {
		d->timer = evtimer_new(s->base, on_timer, d);
		if (!d->timer)
			return err_nomem(e);
		event_active(d->timer, EV_TIMEOUT, 0);
	}
	if (writer_problem(writer))
		endpoint_control_dir(d->lock_dir, s->settings->state_dir, true, e);
	return container_lock_take(*d->lock_dir ? d->lock_dir : s->settings->state_dir,
				   &d->hook->state, e);
}

static int supervise(struct hook_daemon *d)
{
	struct supervisor_options options = { .serve = true,
					      .container = &d->hook->ns,
					      .connect_later = d->hook->unsettled };
	struct err e;
	int status = 1;

	d->supervisor = supervisor_open(d->hook->settings, &options, &e);

	/* Left open: the lock must last until this process has ended. */
	int lock = d->supervisor ? start_supervising(d, &e) : -1;
	if (lock >= 0) {
		report(d, &(struct err){ 0 });
		status = supervisor_run(d->supervisor);
	}
	event_release(&d->timer);
	supervisor_close(d->supervisor);
	if (lock < 0)
		report(d, &e);
	else if (*d->lock_dir)
		container_lock_remove(d->lock_dir);
	return status;
}

static int run_daemon(struct hook_daemon *d)
{
	const struct mntns *ns = &d->hook->ns;
	const int keep[] = { d->report,   d->program, ns->ns_fd,     ns->root_fd,
			     ns->proc_fd, ns->pid_fd, ns->process_fd };
	struct err e;

	fd_close_others(keep, ARRAY_SIZE(keep));
	signals_reset();
	umask(022);

	int null = open("/dev/null", O_RDWR | O_CLOEXEC);
	if (null < 0 || dup2(null, STDIN_FILENO) < 0 || dup2(null, STDOUT_FILENO) < 0 ||
	    close(null) < 0 || setsid() < 0 || chdir("/") < 0) {
		(void)err_sys(&e, "cannot detach from the runtime");
		report(d, &e);
		return 1;
	}
	return d->hook->supervise ? supervise(d) : only_prepare_again(d);
}

/* exit() and not a return, so that the handlers of atexit() run. */
static int run_child(int report_fd, void *arg)
{
	struct hook_daemon *d = arg;

	d->report = report_fd;
	exit(run_daemon(d));
}

int hook_daemon_start(struct hook *hook, struct err *e)
{
	pid_t child;

	AUTO_FD int program = openat(hook->ns.process_fd, "exe", O_PATH | O_CLOEXEC);
	if (program < 0)
		return err_sys(e, "cannot watch the container's process");

	struct hook_daemon d = { .hook = hook, .program = program };
	AUTO_FD int answer = child_start(run_child, &d, CHILD_PIPE, &child);
	if (answer < 0)
		return err_sys(e, "cannot start a process");
	if (TEMP_FAILURE_RETRY(read(answer, e, sizeof *e)) != sizeof *e)
		return err_set(e, ERR_INTERNAL, 0,
			       "the supervisor died as it started; see 'log' in '%s'",
			       hook->settings->state_dir);
	return *e->msg ? -1 : 0;
}
