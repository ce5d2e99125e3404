#include "supervisor/plugin/spawn.h"

#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "nsutil/child.h"
#include "nsutil/fault.h"
#include "nsutil/fd.h"
#include "supervisor/worker/signals.h"

/* Has the kernel send SIGKILL to our process group when the pipe loses an end. Both ends ask for
 * it, since either may be closed first. Unlike PR_SET_PDEATHSIG, this reaches the children of a
 * wrapper script, and outlasts a change of user. */
static int arm_kill_pipe(const int kill_pipe[2])
{
	for (int end = 0; end < 2; end++)
		if (fcntl(kill_pipe[end], F_SETOWN, -getpid()) < 0 ||
		    fcntl(kill_pipe[end], F_SETSIG, SIGKILL) < 0 ||
		    fcntl(kill_pipe[end], F_SETFL, O_ASYNC) < 0)
			return -1;
	return 0;
}

void spawn_release(struct spawned *plugin)
{
	for (int end = 0; end < 2; end++)
		fcntl(plugin->kill_pipe[end], F_SETFL, 0);
	for (int end = 0; end < 2; end++)
		fd_close(&plugin->kill_pipe[end]);
	fd_close(&plugin->report_fd);
	plugin->pid = 0;
}

static char *expand_argument(const char *argument, const char *placeholder, const char *value)
{
	char *expanded = NULL;
	size_t size;
	FILE *out = open_memstream(&expanded, &size);

	if (!out)
		return NULL;
	for (const char *at; (at = strstr(argument, placeholder));
	     argument = at + strlen(placeholder))
		fprintf(out, "%.*s%s", (int)(at - argument), argument, value);
	fputs(argument, out);

	int failed = ferror(out);
	return fclose(out) == 0 && !failed ? expanded : NULL;
}

/* Sets CSI_ENDPOINT and returns the command line. Frees nothing: exec or exit follows. */
static char **pass_endpoint(const struct spawn_options *options)
{
	size_t count = 0;
	char *endpoint, host[HOST_NAME_MAX + 1];

	while (options->argv[count])
		count++;
	char **argv = calloc(count + 1, sizeof *argv);
	if (!argv || gethostname(host, sizeof host) < 0 ||
	    asprintf(&endpoint, "unix://%s", options->socket) < 0 ||
	    setenv("CSI_ENDPOINT", endpoint, 1) < 0)
		return NULL;
	for (size_t i = 0; i < count; i++) {
		AUTO_FREE char *half = expand_argument(options->argv[i], "{endpoint}", endpoint);

		argv[i] = half ? expand_argument(half, "{node}", options->node_name ?: host) : NULL;
		if (!argv[i])
			return NULL;
	}
	return argv;
}

/* Runs in the child. Returns only on failure, with the exit status. */
static int become_plugin(const struct spawn_options *options, const int kill_pipe[2], int report_fd,
			 struct err *e)
{
	char **argv = pass_endpoint(options);

	if (!argv || !argv[0] || setsid() < 0 || arm_kill_pipe(kill_pipe) < 0) {
		err_fill(e, ERR_INTERNAL, errno, "cannot set up its process");
		return SPAWN_CANNOT_RUN;
	}
	signals_reset();
	fd_close_others(&report_fd, 1);
	/* Only ever lowers the soft limit, which cannot fail. */
	setrlimit(RLIMIT_NOFILE, &options->open_files);
	CRASH_POINT("plugin.start");
	if (options->sandbox && sandbox_enter(options->sandbox, e) < 0)
		return SPAWN_CANNOT_RUN;
	if (confine_apply(options->confinement, report_fd, e) < 0)
		return SPAWN_CANNOT_RUN;

	execvp(argv[0], argv);
	err_fill(e, ERR_INTERNAL, errno, "cannot execute it");
	return e->sys == ENOENT || e->sys == ENOTDIR ? SPAWN_NOT_FOUND : SPAWN_CANNOT_RUN;
}

struct plugin_start {
	const struct spawn_options *options;
	const int *kill_pipe;
};

static int run_child(int report_fd, void *arg)
{
	const struct plugin_start *start = arg;
	struct err e = { 0 };
	int status = become_plugin(start->options, start->kill_pipe, report_fd, &e);

	fd_write_all(report_fd, &e, sizeof e);
	return status;
}

int spawn_plugin(const struct spawn_options *options, struct spawned *plugin, struct err *e)
{
	struct plugin_start start = { options, plugin->kill_pipe };

	*plugin = SPAWNED_NONE;
	if (pipe2(plugin->kill_pipe, O_CLOEXEC) == 0)
		plugin->report_fd = child_start(run_child, &start, CHILD_SOCKET, &plugin->pid);
	if (plugin->report_fd < 0) {
		err_fill(e, ERR_INTERNAL, errno, "cannot fork");
		spawn_release(plugin);
		return -1;
	}
	/* On an open socket this cannot fail. */
	fcntl(plugin->report_fd, F_SETFL, O_NONBLOCK);
	return 0;
}

/* First comes the listener, if there is one. Then a report, or the end that the exec brings. */
enum spawn_progress spawn_read_progress(const struct spawn_options *options,
					const struct spawned *plugin, struct err *e)
{
	ssize_t size;

	do {
		int listener = -1;

		size = fd_receive(plugin->report_fd, e, sizeof *e, &listener);
		if (listener >= 0)
			options->take_listener(options->arg, listener);
	} while (size == 1);
	if (size < 0 && errno == EAGAIN)
		return SPAWN_UNDER_WAY;
	return size == sizeof *e ? SPAWN_FAILED : SPAWN_EXECUTED;
}
