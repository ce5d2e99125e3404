/* ticket.h: a call's claim on a channel, by which it gets a connection. Internal. */
#pragma once

#include "proto/grpc/channel.h"
#include "proto/grpc/connection.h"

struct ticket {
	struct grpc_channel *channel; /* NULL once it is returned, or the channel disconnected */
	struct event *wake;           /* made active when that happens, or its turn has come */
	TAILQ_ENTRY(ticket) link;
	bool waiting;
};

void ticket_take(struct ticket *ticket, struct grpc_channel *channel, struct event *wake);
void ticket_return(struct ticket *ticket);

/* Finds a connection with room for a stream, or sets *found to NULL if the call has to wait. */
int ticket_connection(struct ticket *ticket, struct connection **found, struct err *e);

struct event_base *channel_base(const struct grpc_channel *channel);
size_t channel_message_limit(const struct grpc_channel *channel);
