/* http.h: libevent's HTTP server, bounded. A connection carries one request.
 *
 * On a port, that is a GET or HEAD of at most HTTP_REQUEST_LIMIT bytes, and it lasts at most
 * HTTP_LIFETIME_MS. With HTTP_CONNECTIONS open, a new one replaces the oldest, so clients that
 * stall cannot lock a probe out. */
#pragma once

#include <event2/http.h>

#include "supervisor/api/http/address.h"

enum {
	HTTP_CONNECTIONS = 64,
	HTTP_REQUEST_LIMIT = 16 << 10,
	HTTP_LIFETIME_MS = 10000
};

struct http_server;

/* The handler must answer the request with http_answer(), even if its client has gone, and before
 * the server is freed. */
typedef void http_request_fn(struct evhttp_request *request, const char *path, void *arg);

struct http_server *http_server_new(struct event_base *base, const struct http_address *address,
				    http_request_fn *on_request, void *arg, struct err *e);
/* For a Unix socket that only root can reach: POSTs, whose answers may take any time. Takes `fd`.
 */
struct http_server *http_server_for_posts(struct event_base *base, int fd, size_t body_limit,
					  http_request_fn *on_request, void *arg, struct err *e);
/* Takes NULL. */
void http_server_free(struct http_server *server);

/* Sends plain text, of that `type` unless it is NULL. The request is then gone. */
void http_answer(struct evhttp_request *request, int status, const char *type, const char *text);
/* Closes the connection in place of an answer. The request is then gone too. */
void http_hang_up(struct evhttp_request *request);

/* Who has sent a request over a Unix socket. If that cannot be told, its ids are -1 and its pid 0.
 */
struct ucred http_peer(struct evhttp_request *request);
