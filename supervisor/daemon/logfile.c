#include "supervisor/daemon/logfile.h"

#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "nsutil/child.h"
#include "nsutil/fd.h"
#include "nsutil/path.h"
#include "nsutil/text.h"
#include "supervisor/config/settings.h"

enum {
	FILE_LIMIT = 4 << 20,
	LINE_LIMIT = PIPE_BUF,
	STALL_MS = 1000,
	FLUSH_TIMEOUT_MS = 1000
};

struct logfile {
	char path[PATH_MAX], older[PATH_MAX + sizeof OLDER_LOG_SUFFIX];
	int fd, from;
	int queue[2]; /* to the thread that writes the file */
	char line[LINE_LIMIT];
	size_t length;
};

/* It reads as ended once the copier has. */
static int copier_fd = -1;

static int open_file(int dir, const char *path, int flags)
{
	return openat(dir, path, flags | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC, 0600);
}

int logfile_open(int dir, const char *path)
{
	return open_file(dir, path, O_WRONLY | O_APPEND | O_CREAT);
}

bool logfile_is_full(int fd)
{
	struct stat status;

	return fstat(fd, &status) == 0 && status.st_size >= FILE_LIMIT;
}

/* The sandbox hides each of the two files from a brokered plugin with a mount, and would not hide a
 * new one. So they change places, where the filesystem can do that. */
bool logfile_rotate(int dir, const char *path, const char *older)
{
	if (fstatat(dir, path, &(struct stat){ 0 }, AT_SYMLINK_NOFOLLOW) < 0 && errno == ENOENT)
		return true;

	AUTO_FD int emptied = open_file(dir, older, O_WRONLY | O_TRUNC);
	if (emptied >= 0 && renameat2(dir, path, dir, older, RENAME_EXCHANGE) == 0)
		return true;
	return renameat(dir, path, dir, older) == 0;
}

static void write_line(struct logfile *log)
{
	char text[sizeof "2000-01-01T00:00:00Z " + TEXT_ESCAPED_SIZE(LINE_LIMIT)];
	time_t now = time(NULL);
	size_t used = strftime(text, sizeof text, "%FT%TZ ", gmtime(&now));

	used += strlen(text_escape(text + used, sizeof text - used, log->line, log->length));
	text[used++] = '\n';
	log->length = 0;
	if (logfile_is_full(log->fd)) {
		if (!logfile_rotate(AT_FDCWD, log->path, log->older))
			return;
		fd_close(&log->fd);
	}
	if (log->fd < 0)
		log->fd = logfile_open(AT_FDCWD, log->path);
	if (log->fd >= 0)
		fd_write_all(log->fd, text, used);
}

static void *write_lines(void *arg)
{
	struct logfile *log = arg;
	char chunk[LINE_LIMIT];

	for (ssize_t size; (size = read(log->queue[0], chunk, sizeof chunk)) > 0;) {
		for (ssize_t i = 0; i < size; i++) {
			if (chunk[i] == '\n' || log->length == LINE_LIMIT)
				write_line(log);
			if (chunk[i] != '\n')
				log->line[log->length++] = chunk[i];
		}
	}
	if (log->length > 0)
		write_line(log);
	return NULL;
}

/* The file loses what comes while its disk is stalled, so that the plugin never waits for it. */
static int copy_output(int alive, void *arg)
{
	struct logfile *log = arg;
	char chunk[LINE_LIMIT];
	pthread_t writer;
	sigset_t all;

	fd_close_others((int[]){ log->fd, log->from, alive }, 3);
	sigfillset(&all);
	sigprocmask(SIG_BLOCK, &all, NULL);
	prctl(PR_SET_NAME, "nssup-log");
	prctl(PR_SET_DUMPABLE, 0);

	bool writes = pipe(log->queue) == 0 && pthread_create(&writer, NULL, write_lines, log) == 0;
	bool stalled = false;
	for (ssize_t size; (size = TEMP_FAILURE_RETRY(read(log->from, chunk, sizeof chunk))) > 0;) {
		struct pollfd room = { .fd = log->queue[1], .events = POLLOUT };

		stalled = !writes || poll(&room, 1, stalled ? 0 : STALL_MS) < 1;
		if (!stalled)
			fd_write_all(room.fd, chunk, size);
		fd_write_all(STDERR_FILENO, chunk, size);
	}
	if (writes) {
		close(log->queue[1]);
		pthread_join(writer, NULL);
	}
	return 0;
}

/* A container's processes die with its first one, and the last lines say why that ended. */
static void await_copier(void)
{
	close(STDOUT_FILENO);
	close(STDERR_FILENO);
	poll(&(struct pollfd){ .fd = copier_fd }, 1, FLUSH_TIMEOUT_MS);
}

int logfile_await_at_exit(int copier, struct err *e)
{
	copier_fd = copier;
	return atexit(await_copier) == 0 ? 0 : err_nomem(e);
}

/* Returns log->fd. */
static int open_log(struct logfile *log, const char *path, struct err *e)
{
	if (path_resolve(log->path, path, e) < 0 ||
	    path_make_dirs(log->path, path_parent_length(log->path, strlen(log->path)), 0, 0755,
			   e) < 0)
		return -1;
	snprintf(log->older, sizeof log->older, "%s" OLDER_LOG_SUFFIX, log->path);

	int older = open_file(AT_FDCWD, log->older, O_WRONLY | O_CREAT);
	fd_close(&older);
	log->fd = logfile_open(AT_FDCWD, log->path);
	return log->fd < 0 ? err_sys(e, "cannot open '%s'", path) : log->fd;
}

int logfile_start(const char *path, struct err *e)
{
	struct logfile log = { .fd = -1 };
	int output[2];
	pid_t pid;

	AUTO_FD int file = open_log(&log, path, e);
	if (file < 0)
		return -1;
	if (pipe2(output, O_CLOEXEC) < 0)
		return err_sys(e, "cannot make a pipe");
	AUTO_FD int from = output[0];
	AUTO_FD int to = output[1];

	log.from = from;

	AUTO_FD int copier = child_start(copy_output, &log, CHILD_PIPE, &pid);
	if (copier < 0 || dup2(to, STDOUT_FILENO) < 0 || dup2(to, STDERR_FILENO) < 0)
		return err_sys(e, "cannot start copying the output");
	return logfile_await_at_exit(fd_take(&copier), e);
}

static int print_file(const char *path, struct err *e)
{
	char chunk[LINE_LIMIT];
	ssize_t size = -1;

	AUTO_FD int fd = open_file(AT_FDCWD, path, O_RDONLY);
	while (fd >= 0 && (size = read(fd, chunk, sizeof chunk)) > 0)
		fwrite(chunk, 1, size, stdout);
	return size < 0 ? err_set(e, ERR_STATE, errno, "cannot read '%s'", path) : 0;
}

int logfile_print(const char *path, struct err *e)
{
	AUTO_FREE char *older = NULL;

	if (asprintf(&older, "%s" OLDER_LOG_SUFFIX, path) < 0)
		return err_nomem(e);
	if (print_file(older, e) < 0 && e->sys != ENOENT)
		return -1;
	return print_file(path, e);
}
