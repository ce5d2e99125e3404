#include "nsutil/tool.h"

#include <fcntl.h>
#include <unistd.h>

#include "nsutil/child.h"
#include "nsutil/fd.h"

enum {
	OUTPUT_LIMIT = 4 << 20
};

static pid_t start(const char *const *argv, int in, int out, struct err *e)
{
	pid_t pid = child_spawn(argv[0], argv, (int[]){ in, out }, 2, STDIN_FILENO, NULL);

	if (pid < 0 && errno == ENOENT)
		return err_set(e, ERR_STATE, 0, "cannot run %s: it is not in PATH; install it",
			       argv[0]);
	return pid < 0 ? err_set(e, ERR_STATE, errno, "cannot run %s", argv[0]) : pid;
}

static int finish(const char *const *argv, pid_t pid, struct err *e)
{
	int status = child_wait(pid);

	if (status < 0)
		return err_sys(e, "cannot wait for %s", argv[0]);
	if (status != 0)
		return err_set(e, ERR_STATE, 0, "%s failed with status %d", argv[0],
			       child_exit_status(status));
	return 0;
}

/* Returns the end from which its output is read. */
static int start_writer(const char *const *argv, pid_t *pid, struct err *e)
{
	int ends[2];

	if (pipe2(ends, O_CLOEXEC) < 0)
		return err_sys(e, "cannot make a pipe");

	AUTO_FD int ours = ends[0];
	AUTO_FD int theirs = ends[1];
	*pid = start(argv, STDIN_FILENO, theirs, e);
	return *pid < 0 ? -1 : fd_take(&ours);
}

char *tool_output(const char *const *argv, struct err *e)
{
	pid_t pid = -1;
	size_t size = 0;
	int fd = start_writer(argv, &pid, e);

	if (fd < 0)
		return NULL;

	char *text = fd_read_all(fd, OUTPUT_LIMIT, &size, e);
	fd_close(&fd);
	if (finish(argv, pid, text ? e : &(struct err){ 0 }) < 0 || !text) {
		free(text);
		return NULL;
	}
	if (size > 0 && text[size - 1] == '\n')
		text[size - 1] = '\0';
	return text;
}

int tool_run(const char *const *argv, struct err *e)
{
	AUTO_FREE char *ignored = tool_output(argv, e);

	return ignored ? 0 : -1;
}

int tool_pipe(const char *const *first, const char *const *second, struct err *e)
{
	pid_t writer = -1;
	int fd = start_writer(first, &writer, e);

	if (fd < 0)
		return -1;

	pid_t reader = start(second, fd, STDOUT_FILENO, e);
	fd_close(&fd);
	if (reader < 0 || finish(second, reader, e) < 0) {
		finish(first, writer, &(struct err){ 0 });
		return -1;
	}
	return finish(first, writer, e);
}
