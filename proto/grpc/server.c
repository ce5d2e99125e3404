#include "proto/grpc/server.h"

#include "nsutil/clock.h"
#include "nsutil/fd.h"
#include "nsutil/log.h"
#include "proto/grpc/limits.h"
#include "proto/grpc/serving.h"

enum {
	/* A server may have so many, however many the others have. */
	ASSURED_CONNECTIONS = 4
};

/* They share the process's descriptors. */
static LIST_HEAD(, grpc_server) servers;

void server_check_drained(struct grpc_server *server)
{
	if (server->on_drained && !server->call_count)
		wake_up(server->drained);
}

static void report_drained(evutil_socket_t unused_fd, short unused_what, void *arg)
{
	struct grpc_server *server = arg;
	grpc_drained_fn *on_drained = server->on_drained;
	struct connection *connection;

	(void)unused_fd;
	(void)unused_what;
	TAILQ_FOREACH(connection, &server->connections, link)
		if (connection->blocked)
			return;
	if (on_drained && !server->call_count) {
		server->on_drained = NULL;
		on_drained(server->drained_arg);
	}
}

static struct stream *on_stream(struct connection *connection, void *owner)
{
	struct grpc_server *server = owner;

	if (server->call_count >= GRPC_CALLS_PER_SERVER) {
		log_warn("refusing a call: %d are under way already", GRPC_CALLS_PER_SERVER);
		return NULL;
	}

	struct grpc_call *call = call_new(server, connection->peer);
	return call ? &call->stream : NULL;
}

static void on_change(struct connection *unused, void *owner)
{
	(void)unused;
	server_check_drained(owner);
}

static void on_close(struct connection *connection, void *owner)
{
	struct grpc_server *server = owner;

	TAILQ_REMOVE(&server->connections, connection, link);
	server->connection_count--;
	server_check_drained(server);
}

static void on_accept(int fd, void *arg)
{
	static const struct connection_hooks hooks = { on_stream, on_change, on_close };
	struct grpc_server *server = arg;
	struct connection *connection = connection_new(server->base, fd, &hooks, server);
	socklen_t size = sizeof connection->peer;

	if (!connection) {
		log_warn("cannot accept a connection: out of memory");
		return;
	}
	TAILQ_INSERT_TAIL(&server->connections, connection, link);
	server->connection_count++;
	if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &connection->peer, &size) < 0)
		connection_close(connection);
}

static bool is_full(void *arg)
{
	const struct grpc_server *server = arg, *each;
	size_t total = 0;

	LIST_FOREACH(each, &servers, entry)
		total += each->connection_count;
	return server->connection_count >= GRPC_CONNECTIONS_PER_SERVER ||
	       (server->connection_count >= ASSURED_CONNECTIONS &&
		total >= fd_share_size(FD_SHARE_GRPC_CLIENTS));
}

/* Closes the connection that has been idle for longest, on any server if that makes room on this
 * one. Its client reconnects when it needs to. */
static bool evict_idle(void *arg)
{
	struct grpc_server *server = arg, *each;
	bool only_own = server->connection_count >= GRPC_CONNECTIONS_PER_SERVER;
	int64_t quiet_since = clock_now_ms() - ACCEPTOR_IDLE_MS;
	struct connection *connection, *victim = NULL;

	LIST_FOREACH(each, &servers, entry) {
		if (only_own && each != server)
			continue;
		TAILQ_FOREACH(connection, &each->connections, link) {
			if (!connection->stream_count && connection->last_read_ms < quiet_since) {
				victim = connection;
				quiet_since = connection->last_read_ms;
			}
		}
	}
	if (victim)
		connection_close(victim);
	return victim != NULL;
}

struct grpc_server *grpc_server_new(struct event_base *base, int listen_fd, grpc_call_fn *on_call,
				    void *arg)
{
	struct grpc_server *server = malloc(sizeof *server);

	if (!server) {
		fd_close(&listen_fd);
		return NULL;
	}
	connection_wipe_buffers();
	*server = (struct grpc_server){
		.base = base,
		.acceptor = { .on_accept = on_accept,
			      .is_full = is_full,
			      .close_one = evict_idle,
			      .arg = server },
		.drained = event_new(base, -1, 0, report_drained, server),
		.on_call = on_call,
		.call_arg = arg,
		.message_limit = GRPC_MESSAGE_LIMIT,
	};
	TAILQ_INIT(&server->connections);
	TAILQ_INIT(&server->calls);
	LIST_INSERT_HEAD(&servers, server, entry);
	if (acceptor_start(&server->acceptor, base, listen_fd) < 0 || !server->drained) {
		grpc_server_free(server);
		return NULL;
	}
	return server;
}

int grpc_server_replace_socket(struct grpc_server *server, int listen_fd)
{
	acceptor_stop(&server->acceptor);
	server->acceptor.accepting = NULL;
	return acceptor_start(&server->acceptor, server->base, listen_fd);
}

void grpc_server_set_message_limit(struct grpc_server *server, size_t limit)
{
	server->message_limit = limit;
}

void grpc_server_observe(struct grpc_server *server, grpc_observer_fn *observer, void *arg)
{
	server->observer = observer;
	server->observer_arg = arg;
}

void grpc_server_drain(struct grpc_server *server, grpc_drained_fn *on_drained, void *arg)
{
	struct connection *connection;

	acceptor_stop(&server->acceptor);
	server->draining = true;
	server->on_drained = on_drained;
	server->drained_arg = arg;
	/* The first GOAWAY of two. Closing sends the second. */
	TAILQ_FOREACH(connection, &server->connections, link) {
		nghttp2_submit_shutdown_notice(connection->session);
		connection_flush_soon(connection);
	}
	server_check_drained(server);
}

void grpc_server_free(struct grpc_server *server)
{
	struct grpc_call *call;

	if (!server || server->freeing)
		return;
	server->freeing = true;
	LIST_REMOVE(server, entry);
	acceptor_stop(&server->acceptor);

	/* A watcher may answer other calls, so none is freed before all have been told. */
	TAILQ_FOREACH(call, &server->calls, link) {
		if (call->stream.got_headers)
			call_send_status(call, GRPC_UNAVAILABLE, STOPPING_TEXT);
		call_report_gone(call);
	}
	while (!TAILQ_EMPTY(&server->connections))
		connection_close(TAILQ_FIRST(&server->connections));
	while (!TAILQ_EMPTY(&server->calls))
		call_free(TAILQ_FIRST(&server->calls));
	event_release(&server->drained);
	free(server);
}
