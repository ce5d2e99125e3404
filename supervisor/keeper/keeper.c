/* The keeper's main thread, which answers nssup. It sends the source no request. */
#include "supervisor/keeper/keeper.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include "supervisor/keeper/fs/operations.h"
#include "supervisor/keeper/fs/threads.h"
#include "supervisor/keeper/message.h"

enum {
	/* nssup has one for each target. */
	CLIENTS_MAX = 512,
	ACCEPT_AGAIN_MS = 100
};

enum {
	POLL_WAKEUP,
	POLL_LISTENER,
	POLL_CLIENTS
};

struct keeper {
	dev_t device;
	bool allow_other;
	struct pollfd polled[POLL_CLIENTS + CLIENTS_MAX];
	uint64_t told[POLL_CLIENTS + CLIENTS_MAX]; /* fs.serial at its reply; 0 before that */
	unsigned count;
};

static int attach(const Nssup__Keeper__Request *request, struct fd_list *fds)
{
	if (fds->count <= KEEPER_FD_CONNECTION)
		return EBADF;
	return source_attach(fd_take(&fds->list[KEEPER_FD_SOURCE]),
			     fd_take(&fds->list[KEEPER_FD_CONNECTION]), request->source_device);
}

/* Returns fs.serial, or 0 if the client has gone. */
static uint64_t reply(const struct keeper *keeper, int socket, int command, const char *error)
{
	Nssup__Keeper__Reply message = NSSUP__KEEPER__REPLY__INIT;
	ProtobufCBinaryData files[FAILED_FILES_MAX];
	struct fd_list fds = { .count = 0 };

	fs_lock();
	source_check();
	message.error = (char *)error;
	message.device = keeper->device;
	message.source_device = fs.root ? fs.device : 0;
	message.deaths = fs.deaths;
	message.failed_count = fs.failed_count;
	message.failed_files = files;
	for (uint64_t i = fs.failed_count - MIN(fs.failed_count, FAILED_FILES_MAX);
	     i < fs.failed_count; i++) {
		char *name = fs.failed_files[i % FAILED_FILES_MAX];

		files[message.n_failed_files++] =
			(ProtobufCBinaryData){ .len = strlen(name), .data = (uint8_t *)name };
	}
	if (command == KEEPER_COMMAND(STATUS) && fs.root) {
		message.crowded = inodes_take_crowded();
		fds.list[fds.count++] = fs.root->fd;
	} else if (command == KEEPER_COMMAND(ATTACH) && !*error) {
		fds.list[fds.count++] = fuse_session_fd(fs.session);
	}

	uint64_t serial = keeper_send(socket, &message.base, &fds) == 0 ? fs.serial : 0;
	fs_unlock();
	return serial;
}

static const char *perform(const Nssup__Keeper__Request *request, struct fd_list *fds)
{
	int error;

	switch (request->command) {
	case KEEPER_COMMAND(STATUS):
		return "";
	case KEEPER_COMMAND(ATTACH):
		error = attach(request, fds);
		return error == EBUSY ? "it has another source" : error ? strerror(error) : "";
	case KEEPER_COMMAND(STOP):
		fs_lock();
		fs.stopping = true;
		fs_wake();
		fs_unlock();
		return "";
	default:
		return "it does not know this request";
	}
}

/* Who checks permissions was fixed when the keeper was mounted. Before a daemon with other rules it
 * would let the wrong callers in, so it ends, and its targets are healed like any other. */
static void end_if_rules_differ(const struct keeper *keeper, const Nssup__Keeper__Request *request)
{
	fs_lock();
	source_check();
	if (request->command == KEEPER_COMMAND(ATTACH) && !fs.root &&
	    (!request->default_permissions != !fs.default_permissions ||
	     !request->allow_other != !keeper->allow_other))
		_exit(1);
	fs_unlock();
}

static uint64_t answer(const struct keeper *keeper, int socket)
{
	AUTO_FD_LIST struct fd_list fds = { .count = 0 };
	Nssup__Keeper__Request *request =
		keeper_receive(socket, &nssup__keeper__request__descriptor, &fds);

	if (!request)
		return 0;
	end_if_rules_differ(keeper, request);

	uint64_t serial = reply(keeper, socket, request->command, perform(request, &fds));
	nssup__keeper__request__free_unpacked(request, NULL);
	return serial;
}

static void add_polled(struct keeper *keeper, int fd, uint64_t told)
{
	keeper->told[keeper->count] = told;
	keeper->polled[keeper->count++] = (struct pollfd){ .fd = fd, .events = POLLIN };
}

static void serve_clients(struct keeper *keeper)
{
	fs_lock();

	uint64_t serial = fs.serial;
	fs_unlock();
	for (unsigned i = keeper->count; i-- > POLL_CLIENTS;) {
		struct pollfd *client = &keeper->polled[i];
		uint64_t *told = &keeper->told[i];

		if (client->revents ? !*told && (*told = answer(keeper, client->fd))
				    : !*told || *told == serial)
			continue;
		close(client->fd);
		*client = keeper->polled[--keeper->count];
		*told = keeper->told[keeper->count];
	}
}

static _Noreturn void serve(struct keeper *keeper)
{
	struct pollfd *listener = &keeper->polled[POLL_LISTENER];

	for (;;) {
		int wait_ms = threads_tend();

		serve_clients(keeper);

		bool full = listener->revents && keeper->count == ARRAY_SIZE(keeper->polled);
		if (listener->revents && !full) {
			int client =
				accept4(listener->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);

			if (client >= 0)
				add_polled(keeper, client, 0);
			full = client < 0;
		}
		listener->events = full ? 0 : POLLIN;
		poll(keeper->polled, keeper->count, full ? ACCEPT_AGAIN_MS : wait_ms);
	}
}

static int start(struct keeper *keeper, const Nssup__Keeper__Request *request, struct fd_list *fds,
		 struct err *e)
{
	if (request->command != KEEPER_COMMAND(START) || fds->count <= KEEPER_FD_LISTENER)
		return err_set(e, ERR_INVALID, 0, "it has not been started");
	keeper->device = request->device;
	keeper->allow_other = request->allow_other;
	fs.timeout_ms = (int64_t)MIN(request->timeout_ms, INT64_MAX / 2);
	fs.cache_seconds = (double)request->cache_ms / 1000;
	fs.default_permissions = request->default_permissions;

	int error = operations_open(fd_take(&fds->list[KEEPER_FD_FUSE]));
	if (!error && keeper_confine(e) < 0)
		return -1;
	if (error || (error = attach(request, fds)) || (error = threads_start()))
		return err_set(e, ERR_INTERNAL, error, "it cannot serve");
	add_polled(keeper, threads_wakeup_fd(), 0);
	add_polled(keeper, fd_take(&fds->list[KEEPER_FD_LISTENER]), 0);
	return 0;
}

/* It must keep no pipe open, and get no signal that is meant for whoever has started it. */
static int leave_parent(int socket)
{
	AUTO_FD int null = open("/dev/null", O_RDWR | O_CLOEXEC);
	struct rlimit files;
	sigset_t none;

	for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
		if (dup2(null, fd) < 0)
			return -1;
	fd_close(&null);
	fd_close_others(&socket, 1);
	setsid();
	sigemptyset(&none);
	sigprocmask(SIG_SETMASK, &none, NULL);
	prctl(PR_SET_NAME, "nssup-keeper");
	prctl(PR_SET_DUMPABLE, 0);
	if (getrlimit(RLIMIT_NOFILE, &files) == 0) {
		files.rlim_cur = files.rlim_max;
		setrlimit(RLIMIT_NOFILE, &files);
	}
	return 0;
}

int keeper_main(int socket)
{
	static struct keeper keeper;
	struct fd_list fds = { .count = 0 };
	struct err e;

	if (leave_parent(socket) < 0)
		return 1;

	Nssup__Keeper__Request *request =
		keeper_receive(socket, &nssup__keeper__request__descriptor, &fds);
	if (!request)
		return 1;

	int started = start(&keeper, request, &fds, &e);
	nssup__keeper__request__free_unpacked(request, NULL);
	fd_list_close(&fds);

	uint64_t told = reply(&keeper, socket, KEEPER_COMMAND(START), started < 0 ? e.msg : "");
	if (started < 0 || !told)
		_exit(1);
	add_polled(&keeper, socket, told);
	serve(&keeper);
}
