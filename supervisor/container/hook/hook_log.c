#include "supervisor/container/hook/hook_log.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "nsutil/child.h"
#include "nsutil/fd.h"
#include "supervisor/daemon/logfile.h"

enum {
	PIPE_SIZE = 1 << 20
};

struct copier {
	int state_dir, from;
};

static int open_new_log(int state_dir)
{
	logfile_rotate(state_dir, "log", "log.previous");
	return logfile_open(state_dir, "log");
}

static int copy_lines(int alive, void *arg)
{
	const struct copier *copier = arg;
	AUTO_FREE char *line = NULL;
	AUTO_FD int log = -1;
	size_t room = 0;
	sigset_t all;

	/* The runtime waits until its standard error is closed. */
	if (dup2(copier->from, STDIN_FILENO) < 0 || dup2(STDOUT_FILENO, STDERR_FILENO) < 0)
		return 1;
	fd_close_others((int[]){ copier->state_dir, alive }, 2);
	sigfillset(&all);
	sigprocmask(SIG_BLOCK, &all, NULL);
	prctl(PR_SET_NAME, "nssup-log");

	FILE *input = fdopen(STDIN_FILENO, "r");
	for (ssize_t size; input && (size = getline(&line, &room, input)) > 0;) {
		if (log < 0 || logfile_is_full(log)) {
			fd_close(&log);
			log = open_new_log(copier->state_dir);
		}
		if (log >= 0)
			fd_write_all(log, line, size);
	}
	return input ? fclose(input) : 1;
}

int hook_log_start(int state_dir_fd, struct err *e)
{
	int ends[2];
	pid_t pid;

	if (pipe2(ends, O_CLOEXEC) < 0)
		return err_sys(e, "cannot make a pipe for the log");

	AUTO_FD int from = ends[0];
	AUTO_FD int to = ends[1];
	fcntl(to, F_SETPIPE_SZ, PIPE_SIZE);

	AUTO_FD int copier =
		child_start(copy_lines, &(struct copier){ state_dir_fd, from }, CHILD_PIPE, &pid);
	if (copier < 0 || fcntl(to, F_SETFL, O_NONBLOCK) < 0 || dup2(to, STDERR_FILENO) < 0)
		return err_sys(e, "cannot start the process that writes the log");
	return logfile_await_at_exit(fd_take(&copier), e);
}
