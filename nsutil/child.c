#include "nsutil/child.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <sys/socket.h>
#include <unistd.h>

#include "nsutil/fd.h"

int child_start(child_fn *work, void *arg, enum child_channel channel, pid_t *pid)
{
	int ends[2];

	if (channel == CHILD_PIPE ? pipe2(ends, O_CLOEXEC)
				  : socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends))
		return -1;

	AUTO_FD int ours = ends[0];
	AUTO_FD int theirs = ends[1];
	*pid = fork();
	if (*pid == 0)
		_exit(work(theirs, arg));
	return *pid < 0 ? -1 : fd_take(&ours);
}

int child_run(int (*work)(const void *arg), const void *arg)
{
	pid_t pid = fork();

	if (pid == 0)
		_exit(work(arg));
	return pid < 0 ? -1 : child_wait(pid);
}

struct limited_work {
	int (*work)(const void *arg);
	const void *arg;
};

static int run_limited(int fd, void *arg)
{
	const struct limited_work *limited = arg;

	fd_close_others(&fd, 1);
	for (int standard = 0; standard <= STDERR_FILENO; standard++)
		close(standard);
	return limited->work(limited->arg);
}

int child_run_within(int (*work)(const void *arg), const void *arg, int limit_ms)
{
	pid_t pid;
	AUTO_FD int fd =
		child_start(run_limited, &(struct limited_work){ work, arg }, CHILD_PIPE, &pid);

	if (fd < 0)
		return -1;
	if (TEMP_FAILURE_RETRY(poll(&(struct pollfd){ .fd = fd }, 1, limit_ms)) <= 0) {
		kill(pid, SIGKILL);
		errno = ETIMEDOUT;
		return -1;
	}

	int status = child_wait(pid);
	errno = WIFEXITED(status) ? WEXITSTATUS(status) : EINTR;
	return status == 0 ? 0 : -1;
}

pid_t child_spawn(const char *program, const char *const *argv, const int *fds, int count,
		  int first, const struct child_extras *extras)
{
	posix_spawn_file_actions_t actions;
	int copies[CHILD_MAX_FDS] = { -1, -1, -1, -1 };
	pid_t pid = -1;
	int error = posix_spawn_file_actions_init(&actions);

	for (int i = 0; i < count && !error; i++) {
		/* Out of the way first, so that no dup2() overwrites the source of a later one. */
		copies[i] = fcntl(fds[i], F_DUPFD_CLOEXEC, first + count);
		error = copies[i] < 0
				? errno
				: posix_spawn_file_actions_adddup2(&actions, copies[i], first + i);
	}
	/* A dup2() onto itself clears close-on-exec here. */
	for (int i = 0; extras && i < extras->kept_count && !error; i++)
		error = posix_spawn_file_actions_adddup2(&actions, extras->kept_fds[i],
							 extras->kept_fds[i]);
	if (!error)
		error = posix_spawnp(&pid, program, &actions, NULL, (char *const *)argv,
				     extras ? extras->environment : environ);
	for (int i = 0; i < count; i++)
		fd_close(&copies[i]);
	posix_spawn_file_actions_destroy(&actions);
	errno = error;
	return error ? -1 : pid;
}

int child_wait(pid_t pid)
{
	int status;

	return TEMP_FAILURE_RETRY(waitpid(pid, &status, 0)) < 0 ? -1 : status;
}
