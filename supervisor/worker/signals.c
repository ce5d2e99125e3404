#include "supervisor/worker/signals.h"

#include <sys/signalfd.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "nsutil/fd.h"
#include "proto/grpc/events.h"

struct signals {
	int fd;
	struct event *readable;
	signal_fn *received;
	void *arg;
};

static void on_readable(int fd, short what, void *arg)
{
	struct signals *signals = arg;
	struct signalfd_siginfo info;

	(void)what;
	if (read(fd, &info, sizeof info) == sizeof info)
		signals->received(signals->arg, (int)info.ssi_signo);
}

struct signals *signals_new(struct event_base *base, const sigset_t *set, signal_fn *received,
			    void *arg, struct err *e)
{
	struct signals *signals = calloc(1, sizeof *signals);

	if (signals) {
		*signals = (struct signals){ .received = received, .arg = arg };
		signals->fd = signalfd(-1, set, SFD_CLOEXEC | SFD_NONBLOCK);
		if (signals->fd >= 0)
			signals->readable = event_new(base, signals->fd, EV_READ | EV_PERSIST,
						      on_readable, signals);
		if (signals->readable && event_add(signals->readable, NULL) == 0 &&
		    sigprocmask(SIG_BLOCK, set, NULL) == 0)
			return signals;
	}
	err_fill(e, ERR_INTERNAL, errno, "cannot watch for signals");
	signals_free(signals);
	return NULL;
}

void signals_free(struct signals *signals)
{
	if (!signals)
		return;
	event_release(&signals->readable);
	fd_close(&signals->fd);
	free(signals);
}

void signals_reset(void)
{
	static const struct sigaction all_zero; /* SIG_DFL, in the kernel's layout too */
	sigset_t none;

	/* glibc's posix_spawn() leaves two signals ignored that its signal() will not touch. */
	for (int number = 1; number < NSIG; number++)
		syscall(SYS_rt_sigaction, number, &all_zero, NULL, (size_t)NSIG / 8);
	sigemptyset(&none);
	sigprocmask(SIG_SETMASK, &none, NULL);
}
