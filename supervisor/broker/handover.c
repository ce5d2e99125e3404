#include "supervisor/broker/handover.h"

#include <stdio.h>
#include <unistd.h>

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
	LIST_ENTRY(handover_client) entry;
	struct broker *broker;
	int fd;
	struct event *readable;
};

struct handover {
	struct broker *broker;
	struct event_base *base;
	struct acceptor acceptor;
	LIST_HEAD(, handover_client) clients;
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
	LIST_REMOVE(client, entry);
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
		broker_take_foreign_listener(client->broker, listener);
	}
}

static void on_accept(int fd, void *arg)
{
	struct handover *handover = arg;
	AUTO_FD int connection = fd;
	struct handover_client *client = calloc(1, sizeof *client);

	if (!client)
		return;
	LIST_INSERT_HEAD(&handover->clients, client, entry);
	client->broker = handover->broker;
	client->fd = fd_take(&connection);
	client->readable =
		event_new(handover->base, client->fd, EV_READ | EV_PERSIST, on_readable, client);
	if (!client->readable ||
	    event_add(client->readable, &(struct timeval){ .tv_sec = CLIENT_TIMEOUT_S }) < 0)
		client_free(client);
}

struct handover *handover_new(struct event_base *base, struct broker *broker, const char *state_dir,
			      struct err *e)
{
	struct handover *handover = err_calloc(sizeof *handover, e);

	if (!handover)
		return NULL;
	handover->broker = broker;
	handover->base = base;
	handover->acceptor = (struct acceptor){ .on_accept = on_accept, .arg = handover };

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
	for (struct handover_client *client = LIST_FIRST(&handover->clients), *next; client;
	     client = next) {
		next = LIST_NEXT(client, entry);
		client_free(client);
	}
	unlink(handover->path);
	acceptor_stop(&handover->acceptor);
	free(handover);
}
