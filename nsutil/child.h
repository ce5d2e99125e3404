/* child.h: starts child processes. Failure is -1 with errno set. The caller reaps the child. */
#pragma once

#include <sys/wait.h>

enum {
	CHILD_MAX_FDS = 4
};

enum child_channel {
	CHILD_PIPE,  /* from the child to the parent */
	CHILD_SOCKET /* SOCK_SEQPACKET */
};

/* Runs in the child, which exits with what it returns. `fd` is its end of the channel. */
typedef int child_fn(int fd, void *arg);

/* Forks, and returns the parent's end of the channel. Both ends are close-on-exec. */
int child_start(child_fn *work, void *arg, enum child_channel channel, pid_t *pid);

/* Forks, waits for `work` and returns the status as from waitpid(). */
int child_run(int (*work)(const void *arg), const void *arg);

/* For a call that a stuck disk may hold for ever, even against SIGKILL. `work` returns 0 or an
 * errno, and runs with no descriptors. After `limit_ms` the child is killed but not reaped, and
 * errno is ETIMEDOUT. */
int child_run_within(int (*work)(const void *arg), const void *arg, int limit_ms);

struct child_extras {
	char **environment;
	const int *kept_fds; /* these keep their numbers, which are above those of `fds` */
	int kept_count;
};

/* Executes `program`, from PATH unless it has a slash, without copying our memory. `fds` become its
 * descriptors from number `first` on. `extras` may be NULL. */
pid_t child_spawn(const char *program, const char *const *argv, const int *fds, int count,
		  int first, const struct child_extras *extras);

/* Returns the status as from waitpid(). */
int child_wait(pid_t pid);

/* A waitpid() status as a shell reports it: the exit status, or 128+N for signal N. */
static inline int child_exit_status(int status)
{
	return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}
