/* server.h: the server side of gRPC, on a listening Unix socket. call.h says what to do with a
 * call.
 *
 * Callbacks come from the event loop, and may call any function of the server, its calls and any
 * channel, grpc_server_free() included. For one thread. */
#pragma once

#include <event2/event.h>

#include "proto/grpc/call.h"

struct grpc_server;

/* A call's headers have arrived, and it is now the owner's. */
typedef void grpc_call_fn(struct grpc_call *call, void *arg);

/* Takes `listen_fd`, even when it fails. NULL if memory has run out. */
struct grpc_server *grpc_server_new(struct event_base *base, int listen_fd, grpc_call_fn *on_call,
				    void *arg);

/* Listens on `listen_fd` in place of its present socket, and keeps its connections. Takes it even
 * when it fails, which means that memory has run out. */
int grpc_server_replace_socket(struct grpc_server *server, int listen_fd);

/* For grpc_call_read(), in place of GRPC_MESSAGE_LIMIT. */
void grpc_server_set_message_limit(struct grpc_server *server, size_t limit);

/* Hears how each call ended; one whose caller left is GRPC_CANCELLED. `method` is the caller's. */
typedef void grpc_observer_fn(const char *method, enum grpc_code code, int64_t duration_us,
			      void *arg);
void grpc_server_observe(struct grpc_server *server, grpc_observer_fn *observer, void *arg);

/* Closes the listening socket, sends GOAWAY and answers new calls with UNAVAILABLE. `on_drained` is
 * called once, when every call has ended and its answer is written. */
typedef void grpc_drained_fn(void *arg);
void grpc_server_drain(struct grpc_server *server, grpc_drained_fn *on_drained, void *arg);

/* Answers the calls that remain with UNAVAILABLE, as far as that goes without waiting, and closes
 * everything. Those that the owner still holds get their on_gone from within. Takes NULL. */
void grpc_server_free(struct grpc_server *server);
