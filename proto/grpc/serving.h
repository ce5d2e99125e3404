/* serving.h: what server.c, call.c, answer.c and relay.c share. Internal.
 *
 * A call moves on only in its own `wake` event, which calls the owner at most once and as the last
 * thing it does. The public functions note what is asked and wake the call. That is why a
 * callback may do anything at all. */
#pragma once

#include "proto/grpc/acceptor.h"
#include "proto/grpc/exchange.h"
#include "proto/grpc/server.h"

#define STOPPING_TEXT "nssup is stopping"

struct grpc_server {
	struct event_base *base;
	LIST_ENTRY(grpc_server) entry;
	struct acceptor acceptor;
	struct event *drained;

	grpc_call_fn *on_call;
	void *call_arg;
	grpc_observer_fn *observer;
	void *observer_arg;
	grpc_drained_fn *on_drained;
	void *drained_arg;

	struct connection_list connections;
	size_t connection_count;
	TAILQ_HEAD(, grpc_call) calls;
	size_t call_count;
	size_t buffered;
	size_t message_limit;
	bool draining, freeing;
};

struct grpc_call {
	struct grpc_server *server;
	TAILQ_ENTRY(grpc_call) link;
	struct event *wake;
	struct stream stream;
	struct ucred peer;
	int64_t started_us;
	int64_t deadline;
	size_t buffered; /* its part of the server's */

	bool admitted; /* the owner has heard of it */
	grpc_gone_fn *on_gone;
	void *gone_arg;
	grpc_request_fn *on_request;
	void *request_arg;
	struct wire_buffer inflated;

	struct exchange *relay;
	uint64_t passing; /* what is left to relay of the response's current message */

	bool answered;
	enum grpc_code code;
};

/* server.c: looks whether a drain is complete. */
void server_check_drained(struct grpc_server *server);

/* call.c */
struct grpc_call *call_new(struct grpc_server *server, struct ucred peer);
void call_free(struct grpc_call *call);
/* The owner has let go, and the call wakes. False if there is nothing left to answer. */
bool call_disown(struct grpc_call *call);
/* Tells the owner, if it watches and has not let go. */
void call_report_gone(struct grpc_call *call);

/* answer.c. Each of these ends the call, unless it is answered already. */
void call_conclude(struct grpc_call *call, enum grpc_code code);
void call_send_status(struct grpc_call *call, enum grpc_code code, const char *text);
void call_send_http(struct grpc_call *call, const char *http_status, enum grpc_code code,
		    const char *text);

/* relay.c */
void relay_advance(struct grpc_call *call);
