/* channel_slot.h: a call's place in a channel's queue, by which it gets a connection. Internal. */
#pragma once

#include "proto/grpc/channel.h"
#include "proto/grpc/connection.h"

struct channel_slot {
	struct grpc_channel *channel; /* NULL once it is released, or the channel disconnected */
	struct event *wake;           /* made active when that happens, or its turn has come */
	TAILQ_ENTRY(channel_slot) link;
	bool waiting;
};

TAILQ_HEAD(slot_list, channel_slot);

struct grpc_channel {
	struct event_base *base;
	size_t message_limit;
	struct connection_list connections;
	struct slot_list waiting, others;
	struct event *lost;
	int root_fd;
	const char *address;
};

void slot_request(struct channel_slot *slot, struct grpc_channel *channel, struct event *wake);
void slot_release(struct channel_slot *slot);

/* Finds a connection with room for a stream, or sets *found to NULL if the call has to wait. */
int slot_connection(struct channel_slot *slot, struct connection **found, struct err *e);
