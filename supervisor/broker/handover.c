#include "supervisor/broker/handover.h"

#include <stdio.h>
#include <unistd.h>

#include "nsutil/clock.h"
#include "nsutil/fd.h"
#include "nsutil/log.h"
#include "nsutil/path.h"
#include "proto/grpc/acceptor.h"
#include "proto/grpc/events.h"
#include "proto/grpc/socket.h"

enum {
	CLIENT_TIMEOUT_S = 60
};

struct handover_client {
	TAILQ_ENTRY(handover_client) entry;
	struct handover *handover;
	int64_t accepted_at;
	int fd;
	struct event *readable;
};

struct handover {
	struct broker *broker;
	struct event_base *base;
	struct acceptor acceptor;
	TAILQ_HEAD(, handover_client) clients;
	size_t client_count;
	char path[PATH_MAX];
};

int handover_path(char out[PATH_MAX], const char *state_dir, struct err *e)
{
	char path[PATH_MAX];

	snprintf(path, sizeof path, "%s/seccomp.sock", state_dir);
	return path_resolve(out, path, e);
}

static void client_free(struct handover_client *client)
{
	TAILQ_REMOVE(&client->handover->clients, client, entry);
	client->handover->client_count--;
	event_release(&client->readable);
	fd_close(&client->fd);
	free(client);
}

/* The descriptor comes with the container's state, which says nothing new. That is read to its end
 * all the same, or the runtime's write could fail. */
static void on_readable(evutil_socket_t fd, short what, void *arg)
{
	struct handover_client *client = arg;
	char state[4096];
	int listener = -1;
	ssize_t size = what & EV_READ ? fd_receive(fd, state, sizeof state, &listener) : 0;

	if (size == 0 || (size < 0 && errno != EAGAIN)) {
		client_free(client);
	} else if (listener >= 0) {
		log_info("the runtime has handed the container's mounts to the broker");
		broker_take_foreign_listener(client->handover->broker, listener);
	}
}

static void on_accept(int fd, void *arg)
{
	struct handover *handover = arg;
	AUTO_FD int connection = fd;
	struct handover_client *client = calloc(1, sizeof *client);

	if (!client)
		return;
	TAILQ_INSERT_TAIL(&handover->clients, client, entry);
	handover->client_count++;
	client->handover = handover;
	client->accepted_at = clock_now_ms();
	client->fd = fd_take(&connection);
	client->readable =
		event_new(handover->base, client->fd, EV_READ | EV_PERSIST, on_readable, client);
	if (!client->readable ||
	    event_add(client->readable, &(struct timeval){ .tv_sec = CLIENT_TIMEOUT_S }) < 0)
		client_free(client);
}

static bool is_full(void *arg)
{
	const struct handover *handover = arg;

	return handover->client_count >= fd_share_size(FD_SHARE_OTHER_CLIENTS);
}

static bool close_oldest(void *arg)
{
	struct handover *handover = arg;
	struct handover_client *oldest = TAILQ_FIRST(&handover->clients);

	if (!oldest || clock_now_ms() - oldest->accepted_at < ACCEPTOR_IDLE_MS)
		return false;
	client_free(oldest);
	return true;
}

struct handover *handover_new(struct event_base *base, struct broker *broker, const char *state_dir,
			      struct err *e)
{
	struct handover *handover = err_calloc(sizeof *handover, e);

	if (!handover)
		return NULL;
	handover->broker = broker;
	handover->base = base;
	handover->acceptor = (struct acceptor){ .on_accept = on_accept,
						.is_full = is_full,
						.close_one = close_oldest,
						.arg = handover };
	TAILQ_INIT(&handover->clients);

	int fd = handover_path(handover->path, state_dir, e) < 0
			 ? -1
			 : grpc_socket_listen(handover->path, 0600, e);
	if (fd < 0) {
		free(handover);
		return NULL;
	}
	if (acceptor_start(&handover->acceptor, base, fd) == 0)
		return handover;
	handover_free(handover);
	return err_nomem_null(e);
}

void handover_free(struct handover *handover)
{
	if (!handover)
		return;
	for (struct handover_client *client = TAILQ_FIRST(&handover->clients), *next; client;
	     client = next) {
		next = TAILQ_NEXT(client, entry);
		client_free(client);
	}
	unlink(handover->path);
	acceptor_stop(&handover->acceptor);
	free(handover);
}
