/* The service has no state, so it may end at any time: its keepers go on without it. */
#include <poll.h>
#include <signal.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include "nsutil/fd.h"
#include "nsutil/log.h"
#include "nsutil/notify.h"
#include "proto/grpc/socket.h"
#include "supervisor/keeper/keeper.h"

enum {
	CLIENT_WAIT_MS = 10000,
	FAILURE_PAUSE_US = 100000
};

static int become_keeper(int client)
{
	struct pollfd sent = { .fd = client, .events = POLLIN };
	int socket = -1;

	if (poll(&sent, 1, CLIENT_WAIT_MS) <= 0 ||
	    fd_receive(client, &(char){ 0 }, 1, &socket) <= 0 || socket < 0)
		return 1;
	return keeper_main(socket);
}

static void start_keeper(int listener)
{
	AUTO_FD int client = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
	pid_t pid = client < 0 ? -1 : fork();

	if (pid == 0)
		_exit(become_keeper(client));
	if (pid > 0) {
		log_info("started keeper %d", pid);
	} else if (errno != EAGAIN || client >= 0) {
		log_error("cannot start a keeper: %m");
		usleep(FAILURE_PAUSE_US);
	}
}

int keeper_serve(const char *path, struct err *e)
{
	sigset_t stops;

	/* As the first process of a container, it would else not get them. */
	sigemptyset(&stops);
	sigaddset(&stops, SIGTERM);
	sigaddset(&stops, SIGINT);
	sigprocmask(SIG_BLOCK, &stops, NULL);
	signal(SIGCHLD, SIG_IGN);

	AUTO_FD int stop = signalfd(-1, &stops, SFD_CLOEXEC);
	if (stop < 0)
		return err_sys(e, "cannot wait for signals");

	AUTO_FD int listener = grpc_socket_listen(path, 0600, e);
	if (listener < 0)
		return -1;
	log_info("starting keepers for '%s'", path);
	if (notify_ready(e) < 0)
		log_warn("%s", e->msg);

	struct pollfd polled[] = { { .fd = stop, .events = POLLIN },
				   { .fd = listener, .events = POLLIN } };
	while (!polled[0].revents)
		if (poll(polled, ARRAY_SIZE(polled), -1) > 0 && polled[1].revents)
			start_keeper(listener);
	unlink(path);
	return 0;
}
