#include "supervisor/api/http/http.h"

#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <string.h>
#include <sys/param.h>
#include <sys/queue.h>

#include "nsutil/clock.h"
#include "nsutil/fd.h"
#include "proto/grpc/acceptor.h"
#include "proto/grpc/events.h"

/* libevent 2.1 neither counts its connections nor limits their time. So we make each one's
 * bufferevent, keep a reference, and end it by raising an error on it. */
struct client {
	TAILQ_ENTRY(client) entry;
	struct http_server *server;
	struct bufferevent *stream;
	struct event *end;
	size_t received;
};

struct http_server {
	struct acceptor acceptor;
	struct evhttp *http;
	bool bound; /* and so evhttp frees the evconnlistener */
	TAILQ_HEAD(, client) clients;
	unsigned client_count;
	http_request_fn *on_request;
	void *arg;
};

static void on_input(struct evbuffer *input, const struct evbuffer_cb_info *change, void *arg)
{
	(void)input;
	struct client *client = arg;

	client->received += change->n_added;
	if (client->received > HTTP_REQUEST_LIMIT)
		event_active(client->end, EV_TIMEOUT, 0);
}

static void drop(struct client *client)
{
	evbuffer_remove_cb(bufferevent_get_input(client->stream), on_input, client);
	bufferevent_trigger_event(client->stream, BEV_EVENT_ERROR, 0);
	bufferevent_decref(client->stream);
	TAILQ_REMOVE(&client->server->clients, client, entry);
	client->server->client_count--;
	event_free(client->end);
	free(client);
}

static void on_end(evutil_socket_t fd, short what, void *arg)
{
	(void)fd, (void)what;
	drop(arg);
}

static void on_closed(struct evhttp_connection *connection, void *arg)
{
	struct http_server *server = arg;
	struct client *client;

	TAILQ_FOREACH(client, &server->clients, entry)
		if (client->stream == evhttp_connection_get_bufferevent(connection))
			event_active(client->end, EV_TIMEOUT, 0);
}

/* Without memory to track it, a connection has only libevent's own limits. */
static struct bufferevent *on_connection(struct event_base *base, void *arg)
{
	struct http_server *server = arg;
	struct bufferevent *stream = bufferevent_socket_new(base, -1, BEV_OPT_CLOSE_ON_FREE);
	struct client *client = stream ? calloc(1, sizeof *client) : NULL;

	if (server->client_count >= MIN(HTTP_CONNECTIONS, fd_share_size(FD_SHARE_OTHER_CLIENTS))) {
		drop(TAILQ_FIRST(&server->clients));
		/* libevent closes its descriptor only then. */
		acceptor_yield(&server->acceptor);
	}
	if (!client || !(client->end = evtimer_new(base, on_end, client))) {
		free(client);
		return stream;
	}
	client->server = server;
	client->stream = stream;
	bufferevent_incref(stream);
	evbuffer_add_cb(bufferevent_get_input(stream), on_input, client);
	timer_start(client->end, HTTP_LIFETIME_MS);
	TAILQ_INSERT_TAIL(&server->clients, client, entry);
	server->client_count++;
	return stream;
}

void http_answer(struct evhttp_request *request, int status, const char *type, const char *text)
{
	struct evkeyvalq *headers = evhttp_request_get_output_headers(request);

	evhttp_add_header(headers, "Content-Type", type ? type : "text/plain; charset=utf-8");
	evhttp_add_header(headers, "X-Content-Type-Options", "nosniff");
	evhttp_add_header(headers, "Connection", "close");
	if (evhttp_request_get_command(request) != EVHTTP_REQ_HEAD)
		evbuffer_add(evhttp_request_get_output_buffer(request), text, strlen(text));
	evhttp_send_reply(request, status, NULL, NULL);
}

static int socket_of(struct evhttp_request *request)
{
	struct evhttp_connection *connection = evhttp_request_get_connection(request);

	return connection ? bufferevent_getfd(evhttp_connection_get_bufferevent(connection)) : -1;
}

/* libevent frees a request only with its answer, which then fails to be sent. */
void http_hang_up(struct evhttp_request *request)
{
	shutdown(socket_of(request), SHUT_RDWR);
	http_answer(request, HTTP_INTERNAL, NULL, "");
}

struct ucred http_peer(struct evhttp_request *request)
{
	struct ucred peer = { .uid = -1, .gid = -1 };

	getsockopt(socket_of(request), SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){ sizeof peer });
	return peer;
}

static void on_any_request(struct evhttp_request *request, void *arg)
{
	struct http_server *server = arg;
	const char *path = evhttp_uri_get_path(evhttp_request_get_evhttp_uri(request));

	evhttp_connection_set_closecb(evhttp_request_get_connection(request), on_closed, server);
	server->on_request(request, path ? path : "", server->arg);
}

static int listen_on(const struct http_address *address)
{
	struct sockaddr_storage storage;
	socklen_t length = http_address_socket(address, &storage);
	AUTO_FD int fd = socket(storage.ss_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

	if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){ 1 }, sizeof(int)) < 0)
		return -1;
	if (!*address->host && setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &(int){ 0 }, sizeof(int)))
		return -1;
	if (bind(fd, (struct sockaddr *)&storage, length) < 0 || listen(fd, HTTP_CONNECTIONS) < 0)
		return -1;
	return fd_take(&fd);
}

static int open_socket(const struct http_address *address, struct err *e)
{
	int fd = listen_on(address);

	if (fd < 0 && errno == EAFNOSUPPORT && !*address->host)
		fd = listen_on(&(struct http_address){ "0.0.0.0", address->port });
	if (fd >= 0)
		return fd;
	err_fill(e, ERR_STATE, errno, "--http-endpoint: cannot listen on port %u of %s",
		 address->port, *address->host ? address->host : "every address");
	if (e->sys == EADDRINUSE)
		err_append(e, "each driver on the host's network needs a port of its own");
	return -1;
}

static int start(struct http_server *server, struct event_base *base, int fd)
{
	struct timeval lifetime = clock_timeval(HTTP_LIFETIME_MS);

	if (acceptor_start(&server->acceptor, base, fd) < 0)
		return -1;
	server->http = evhttp_new(base);
	if (server->http)
		server->bound = evhttp_bind_listener(server->http, server->acceptor.accepting);
	if (!server->bound)
		return -1;
	evhttp_set_max_headers_size(server->http, HTTP_REQUEST_LIMIT / 2);
	evhttp_set_timeout_tv(server->http, &lifetime);
	evhttp_set_gencb(server->http, on_any_request, server);
	return 0;
}

/* Takes `fd`. */
static struct http_server *serve(struct event_base *base, int fd, http_request_fn *on_request,
				 void *arg, struct err *e)
{
	struct http_server *server = err_calloc(sizeof *server, e);

	if (!server) {
		fd_close(&fd);
		return NULL;
	}
	*server = (struct http_server){ .on_request = on_request, .arg = arg };
	TAILQ_INIT(&server->clients);
	if (start(server, base, fd) < 0) {
		http_server_free(server);
		return err_nomem_null(e);
	}
	return server;
}

struct http_server *http_server_new(struct event_base *base, const struct http_address *address,
				    http_request_fn *on_request, void *arg, struct err *e)
{
	int fd = open_socket(address, e);
	struct http_server *server = fd < 0 ? NULL : serve(base, fd, on_request, arg, e);

	if (!server)
		return NULL;
	evhttp_set_allowed_methods(server->http, EVHTTP_REQ_GET | EVHTTP_REQ_HEAD);
	evhttp_set_max_body_size(server->http, 0);
	evhttp_set_bevcb(server->http, on_connection, server);
	return server;
}

struct http_server *http_server_for_posts(struct event_base *base, int fd, size_t body_limit,
					  http_request_fn *on_request, void *arg, struct err *e)
{
	struct http_server *server = serve(base, fd, on_request, arg, e);

	if (!server)
		return NULL;
	evhttp_set_allowed_methods(server->http, EVHTTP_REQ_POST);
	evhttp_set_max_body_size(server->http, (ev_ssize_t)body_limit);
	return server;
}

void http_server_free(struct http_server *server)
{
	if (!server)
		return;
	for (struct client *client = TAILQ_FIRST(&server->clients), *next; client; client = next) {
		next = TAILQ_NEXT(client, entry);
		drop(client);
	}
	if (server->bound)
		server->acceptor.accepting = NULL;
	acceptor_stop(&server->acceptor);
	if (server->http)
		evhttp_free(server->http);
	free(server);
}
