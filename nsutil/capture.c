#include "nsutil/capture.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "nsutil/child.h"
#include "nsutil/clock.h"
#include "nsutil/fd.h"

enum {
	EXIT_POLL_MS = 2
};

static int run_work(int out, void *arg)
{
	const struct capture *capture = arg;
	int null = open("/dev/null", O_RDWR);

	setsid();
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
		/* Where /dev is bare, the root directory reads and writes nothing either. */
		dup2(null >= 0 ? null : open("/", O_PATH), fd);
	fd_close_others(&out, 1);
	return capture->work(out, capture->arg);
}

static int timed_out(const struct capture *capture, struct err *e)
{
	return err_set(e, ERR_PENDING, 0, "it has not ended after %g s",
		       (double)capture->timeout_ms / 1000);
}

static int collect(const struct capture *capture, int from, FILE *into, int64_t *deadline,
		   struct err *e)
{
	for (size_t total = 0; total <= capture->limit;) {
		struct pollfd readable = { .fd = from, .events = POLLIN };
		int64_t left = *deadline - clock_now_ms();
		char chunk[4096];
		int ready = TEMP_FAILURE_RETRY(poll(&readable, 1, left > 0 ? (int)left : 0));

		if (ready == 0)
			return timed_out(capture, e);

		ssize_t size = ready < 0 ? -1 : read(from, chunk, sizeof chunk);
		if (size <= 0)
			return size < 0 ? err_sys(e, "cannot read its output") : 0;
		if (fwrite(chunk, size, 1, into) != 1)
			return err_nomem(e);
		total += size;
		if (capture->renew)
			*deadline = clock_now_ms() + capture->timeout_ms;
	}
	return err_set(e, ERR_STATE, 0, "it wrote more than %zu bytes", capture->limit);
}

static int follow(const struct capture *capture, pid_t child, int from, FILE *into, int *status,
		  struct err *e)
{
	int64_t deadline = clock_now_ms() + capture->timeout_ms;
	pid_t ended;

	if (collect(capture, from, into, &deadline, e) < 0)
		return -1;
	while ((ended = waitpid(child, status, WNOHANG)) == 0) {
		if (clock_now_ms() > deadline)
			return timed_out(capture, e);
		usleep(EXIT_POLL_MS * 1000);
	}
	return ended < 0 ? err_sys(e, "cannot wait for it") : 0;
}

static int run_into(const struct capture *capture, FILE *into, int *status, struct err *e)
{
	pid_t child;

	/* If whoever started us ignored SIGCHLD, the kernel would discard the exit status. */
	signal(SIGCHLD, SIG_DFL);

	AUTO_FD int from = child_start(run_work, (void *)capture, CHILD_PIPE, &child);
	if (from < 0)
		return err_sys(e, "cannot start a process");
	if (follow(capture, child, from, into, status, e) == 0)
		return 0;
	kill(child, SIGKILL);
	kill(-child, SIGKILL);
	return -1;
}

char *capture_run(const struct capture *capture, size_t *size, int *status, struct err *e)
{
	char *output = NULL;
	FILE *into = open_memstream(&output, size);
	int result = into ? run_into(capture, into, status, e) : err_nomem(e);

	if (into && fclose(into) != 0 && result == 0)
		result = err_nomem(e);
	if (result == 0)
		return output;
	free(output);
	return NULL;
}
