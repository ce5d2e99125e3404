#include "supervisor/worker/children.h"

#include <sys/prctl.h>
#include <sys/wait.h>

#include "nsutil/child.h"
#include "nsutil/log.h"
#include "supervisor/worker/signals.h"

LIST_HEAD(watch_list, child_watch);

struct children {
	struct signals *signals;
	struct watch_list by_pid, of_orphans;
};

static void report_exit(struct children *children, pid_t pid, int status)
{
	struct child_watch *watch, *next;

	LIST_FOREACH(watch, &children->by_pid, entry) {
		if (watch->pid == pid) {
			children_unwatch(watch);
			watch->exited(watch->arg, pid, status);
			return;
		}
	}
	log_debug("reaped process %d, status %d", pid, child_exit_status(status));
	for (watch = LIST_FIRST(&children->of_orphans); watch; watch = next) {
		next = LIST_NEXT(watch, entry);
		watch->exited(watch->arg, pid, status);
	}
}

static void reap(void *arg, int number)
{
	int status;

	(void)number;
	for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;)
		report_exit(arg, pid, status);
}

struct children *children_new(struct event_base *base, struct err *e)
{
	struct children *children = calloc(1, sizeof *children);
	sigset_t set;

	if (!children || prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) < 0) {
		err_fill(e, ERR_INTERNAL, errno, "cannot become the reaper of orphans");
		free(children);
		return NULL;
	}
	/* If whoever started us ignored SIGCHLD, the kernel would discard exit statuses. */
	signal(SIGCHLD, SIG_DFL);
	sigemptyset(&set);
	sigaddset(&set, SIGCHLD);
	children->signals = signals_new(base, &set, reap, children, e);
	if (!children->signals) {
		free(children);
		return NULL;
	}
	/* An entrypoint script may have left us zombies. */
	raise(SIGCHLD);
	return children;
}

void children_free(struct children *children)
{
	if (!children)
		return;
	signals_free(children->signals);
	free(children);
}

void children_watch(struct children *children, struct child_watch *watch, pid_t pid,
		    child_exit_fn *exited, void *arg)
{
	*watch = (struct child_watch){ .pid = pid, .exited = exited, .arg = arg, .active = true };
	LIST_INSERT_HEAD(&children->by_pid, watch, entry);
}

void children_watch_orphans(struct children *children, struct child_watch *watch,
			    child_exit_fn *exited, void *arg)
{
	*watch = (struct child_watch){ .exited = exited, .arg = arg, .active = true };
	LIST_INSERT_HEAD(&children->of_orphans, watch, entry);
}

void children_unwatch(struct child_watch *watch)
{
	if (watch->active)
		LIST_REMOVE(watch, entry);
	watch->active = false;
}
