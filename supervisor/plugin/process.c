#include "supervisor/plugin/process.h"

#include <signal.h>
#include <stdbool.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "nsutil/child.h"
#include "nsutil/clock.h"
#include "nsutil/fd.h"
#include "nsutil/log.h"
#include "proto/grpc/events.h"
#include "supervisor/plugin/endpoint.h"

static const struct timeval sandbox_timeout = { .tv_sec = 20 };

struct plugin_process {
	struct process_options options;
	struct children *children;
	struct child_watch exit_watch, orphan_watch;
	struct event *restart_timer;
	struct event *progress; /* only while the start is under way */
	struct spawned group;   /* while stopping, it outlasts its leader */
	pid_t server;           /* while stopping: the member that serves the socket, or 0 */
	bool running;           /* the child has not been reaped... */
	bool executed;          /* ...and has become the plugin */
	bool stopping, restart_asked;
	int64_t started_at;
	unsigned restarts, short_runs;
	int exit_status;
};

static void notify(struct plugin_process *process, enum process_event event)
{
	process->options.notify(process->options.arg, event);
}

static bool is_member(const struct plugin_process *process, pid_t pid)
{
	return pid > 0 && getpgid(pid) == process->group.pid;
}

static void finish_if_gone(void *arg, pid_t pid, int status)
{
	struct plugin_process *process = arg;

	(void)pid;
	(void)status;
	if (process->server ? is_member(process, process->server)
			    : kill(-process->group.pid, 0) == 0)
		return;
	children_unwatch(&process->orphan_watch);
	spawn_release(&process->group);
	notify(process, PROCESS_FINISHED);
}

static bool wants_restart(const struct plugin_process *process)
{
	return process->restart_asked || process->options.restart == RESTART_ALWAYS ||
	       (process->options.restart == RESTART_ON_FAILURE && process->exit_status != 0);
}

static void restart_or_finish(struct plugin_process *process)
{
	if (clock_now_ms() - process->started_at >= PROCESS_STABLE_MS)
		process->short_runs = 0;

	int64_t delay_ms =
		backoff_ms(PROCESS_FIRST_DELAY_MS, PROCESS_MAX_DELAY_MS, process->short_runs);
	if (!wants_restart(process) || timer_start(process->restart_timer, delay_ms) < 0) {
		notify(process, PROCESS_FINISHED);
		return;
	}
	log_info("restarting the plugin in %.1f s", (double)delay_ms / 1000);
	process->short_runs++;
}

static void log_exit(const struct plugin_process *process, int status)
{
	enum log_level level = process->stopping || status == 0 ? LOG_LEVEL_INFO : LOG_LEVEL_WARN;

	if (WIFSIGNALED(status))
		log_line(level, "the plugin was killed by signal %d (%s)", WTERMSIG(status),
			 strsignal(WTERMSIG(status)));
	else
		log_line(level, "the plugin exited with status %d", WEXITSTATUS(status));
}

/* Two plugins must never work side by side. */
static void kill_leftover_server(const char *socket, pid_t session)
{
	pid_t server = endpoint_server_pid(socket);

	if (server > 0 && getsid(server) == session && kill(server, SIGKILL) == 0)
		log_warn("killed process %d, which still served the plugin's socket; "
			 "a wrapper script should end with 'exec'",
			 server);
}

static void log_failed_start(const struct plugin_process *process, const char *why)
{
	log_error("cannot start the plugin '%s': %s", process->options.spawn.argv[0], why);
}

static void end_failed_start(struct plugin_process *process, int exit_status)
{
	event_release(&process->progress);
	children_unwatch(&process->exit_watch);
	spawn_release(&process->group);
	process->running = false;
	process->exit_status = exit_status;
	if (process->restarts == 0)
		process->options.restart = RESTART_NEVER;
	restart_or_finish(process);
}

/* A child that has not become the plugin may be unable to die yet. It is reaped like an orphan. */
static void abandon_start(struct plugin_process *process, int exit_status)
{
	kill(process->group.pid, SIGKILL);
	end_failed_start(process, exit_status);
}

static void take_progress(struct plugin_process *process)
{
	struct err e;

	if (!process->progress)
		return;

	enum spawn_progress progress =
		spawn_read_progress(&process->options.spawn, &process->group, &e);
	if (progress == SPAWN_UNDER_WAY)
		return;
	event_release(&process->progress);
	fd_close(&process->group.report_fd);
	if (progress == SPAWN_FAILED) {
		log_failed_start(process, e.msg);
		return;
	}
	process->executed = true;
	log_info("started the plugin '%s' as process %d", process->options.spawn.argv[0],
		 process->group.pid);
	notify(process, PROCESS_STARTED);
}

static void on_progress(int fd, short what, void *arg)
{
	(void)fd;
	struct plugin_process *process = arg;

	take_progress(process);
	if (process->progress && what == EV_TIMEOUT) {
		log_failed_start(process, "it was not confined in time; a disk or mount may hang");
		abandon_start(process, SPAWN_CANNOT_RUN);
	}
}

static void on_plugin_exit(void *arg, pid_t pid, int status)
{
	struct plugin_process *process = arg;

	take_progress(process);
	if (!process->executed) {
		bool not_found = child_exit_status(status) == SPAWN_NOT_FOUND;

		end_failed_start(process, not_found ? SPAWN_NOT_FOUND : SPAWN_CANNOT_RUN);
		return;
	}
	process->running = process->executed = false;
	process->exit_status = child_exit_status(status);
	log_exit(process, status);
	if (process->stopping) {
		notify(process, PROCESS_EXITED);
		children_watch_orphans(process->children, &process->orphan_watch, finish_if_gone,
				       process);
		finish_if_gone(process, pid, status);
		return;
	}
	kill_leftover_server(process->options.spawn.socket, pid);
	spawn_release(&process->group);
	notify(process, PROCESS_EXITED);
	restart_or_finish(process);
}

static int watch_start(struct plugin_process *process)
{
	/* The sandbox opens disks, any of which may hang. */
	const struct timeval *timeout = process->options.spawn.sandbox ? &sandbox_timeout : NULL;

	process->running = true;
	children_watch(process->children, &process->exit_watch, process->group.pid, on_plugin_exit,
		       process);
	process->progress =
		event_new(event_get_base(process->restart_timer), process->group.report_fd,
			  EV_READ | EV_PERSIST, on_progress, process);
	return process->progress ? event_add(process->progress, timeout) : -1;
}

void process_start(struct plugin_process *process)
{
	struct err e;

	/* Not refused: a killed plugin that is stuck in the kernel keeps its socket open. */
	pid_t server = endpoint_server_pid(process->options.spawn.socket);
	if (server > 0)
		log_warn("process %d still listens on '%s'; the new plugin takes that path", server,
			 process->options.spawn.socket);

	process->started_at = clock_now_ms();
	if (endpoint_remove_socket(process->options.spawn.socket, &e) < 0 ||
	    spawn_plugin(&process->options.spawn, &process->group, &e) < 0) {
		log_failed_start(process, e.msg);
		end_failed_start(process, SPAWN_CANNOT_RUN);
	} else if (watch_start(process) < 0) {
		log_failed_start(process, "out of memory");
		abandon_start(process, SPAWN_CANNOT_RUN);
	}
}

static void on_restart_timer(int fd, short what, void *arg)
{
	struct plugin_process *process = arg;

	(void)fd;
	(void)what;
	process->restarts++;
	process->restart_asked = false;
	process_start(process);
}

struct plugin_process *process_new(struct event_base *base, struct children *children,
				   const struct process_options *options, struct err *e)
{
	struct plugin_process *process = malloc(sizeof *process);
	struct event *timer = process ? evtimer_new(base, on_restart_timer, process) : NULL;

	if (!timer) {
		free(process);
		return err_nomem_null(e);
	}
	*process = (struct plugin_process){
		.options = *options,
		.children = children,
		.restart_timer = timer,
		.group = SPAWNED_NONE,
	};
	return process;
}

void process_free(struct plugin_process *process)
{
	struct err ignored;

	if (!process)
		return;
	/* The child may have no group yet. */
	process_signal(process, SIGKILL);
	if (process->group.pid)
		kill(-process->group.pid, SIGKILL);
	event_release(&process->progress);
	spawn_release(&process->group);
	if (process->started_at)
		endpoint_remove_socket(process->options.spawn.socket, &ignored);
	children_unwatch(&process->exit_watch);
	children_unwatch(&process->orphan_watch);
	event_free(process->restart_timer);
	free(process);
}

void process_signal(struct plugin_process *process, int number)
{
	if (process->running)
		kill(process->group.pid, number);
}

bool process_restart(struct plugin_process *process)
{
	if (!process->executed || process->stopping)
		return false;
	log_info("restarting the plugin, as asked");
	process->restart_asked = true;
	process->short_runs = 0;
	process_signal(process, SIGKILL);
	return true;
}

void process_end_restarts(struct plugin_process *process)
{
	process->restart_asked = false;
	process->options.restart = RESTART_NEVER;
	if (evtimer_pending(process->restart_timer, NULL)) {
		evtimer_del(process->restart_timer);
		notify(process, PROCESS_FINISHED);
	}
}

/* The rest of the group may be FUSE daemons, which take SIGTERM as an order to unmount. */
static void signal_plugin(struct plugin_process *process, int number)
{
	pid_t leader = process->group.pid;
	pid_t server = number == SIGKILL ? 0 : endpoint_server_pid(process->options.spawn.socket);

	process->server = is_member(process, server) ? server : 0;
	if (process->server && process->server != leader)
		process_signal(process, number);
	kill(process->server ?: -leader, number);
	kill(-leader, SIGCONT);
}

void process_stop(struct plugin_process *process, int number)
{
	process->stopping = true;
	process_end_restarts(process);
	take_progress(process);
	if (process->progress)
		abandon_start(process, 128 + number);
	else if (process->group.pid)
		signal_plugin(process, number);
}

pid_t process_pid(const struct plugin_process *process)
{
	return process->executed ? process->group.pid : 0;
}

unsigned process_restarts(const struct plugin_process *process)
{
	return process->restarts;
}

int process_exit_status(const struct plugin_process *process)
{
	return process->running ? 128 + SIGKILL : process->exit_status;
}
