#include "proto/grpc/channel.h"

#include <string.h>

#include "proto/grpc/channel_slot.h"
#include "proto/grpc/limits.h"
#include "proto/grpc/socket.h"

struct grpc_channel *grpc_channel_new(struct event_base *base, const char *address)
{
	struct grpc_channel *channel = calloc(1, sizeof *channel);

	if (!channel)
		return NULL;
	connection_wipe_buffers();
	channel->base = base;
	channel->root_fd = -1;
	channel->message_limit = GRPC_MESSAGE_LIMIT;
	TAILQ_INIT(&channel->connections);
	TAILQ_INIT(&channel->waiting);
	TAILQ_INIT(&channel->others);
	channel->address = address;
	return channel;
}

void grpc_channel_set_message_limit(struct grpc_channel *channel, size_t limit)
{
	channel->message_limit = limit;
}

void grpc_channel_set_root(struct grpc_channel *channel, int root_fd)
{
	channel->root_fd = root_fd;
}

void grpc_channel_watch(struct grpc_channel *channel, struct event *lost)
{
	channel->lost = lost;
}

static void release_slots(struct slot_list *slots)
{
	for (struct channel_slot *slot; (slot = TAILQ_FIRST(slots));) {
		wake_up(slot->wake);
		slot_release(slot);
	}
}

void grpc_channel_disconnect(struct grpc_channel *channel)
{
	release_slots(&channel->others);
	release_slots(&channel->waiting);
	while (!TAILQ_EMPTY(&channel->connections))
		connection_close(TAILQ_FIRST(&channel->connections));
}

void grpc_channel_free(struct grpc_channel *channel)
{
	if (channel)
		grpc_channel_disconnect(channel);
	free(channel);
}

/* The first in line tries again; when it leaves the line, so does the next. */
static void wake_first(struct grpc_channel *channel)
{
	if (!TAILQ_EMPTY(&channel->waiting))
		wake_up(TAILQ_FIRST(&channel->waiting)->wake);
}

/* Brings on_change() to each, which closes those that were kept for the line. */
static void review_connections(struct grpc_channel *channel)
{
	struct connection *connection;

	TAILQ_FOREACH(connection, &channel->connections, link)
		connection_flush_soon(connection);
}

static void enter(struct channel_slot *slot, bool waiting)
{
	struct slot_list *list = waiting ? &slot->channel->waiting : &slot->channel->others;

	slot->waiting = waiting;
	TAILQ_INSERT_TAIL(list, slot, link);
}

static void leave(struct channel_slot *slot)
{
	struct grpc_channel *channel = slot->channel;
	struct slot_list *list = slot->waiting ? &channel->waiting : &channel->others;

	TAILQ_REMOVE(list, slot, link);
	if (!slot->waiting)
		return;
	wake_first(channel);
	if (TAILQ_EMPTY(&channel->waiting))
		review_connections(channel);
}

void slot_request(struct channel_slot *slot, struct grpc_channel *channel, struct event *wake)
{
	*slot = (struct channel_slot){ .channel = channel, .wake = wake };
	enter(slot, false);
}

void slot_release(struct channel_slot *slot)
{
	if (slot->channel)
		leave(slot);
	slot->channel = NULL;
}

static bool takes_requests(struct connection *connection)
{
	return !connection->broken && nghttp2_session_check_request_allowed(connection->session);
}

static void on_change(struct connection *connection, void *owner)
{
	struct grpc_channel *channel = owner;
	bool spare =
		connection != TAILQ_FIRST(&channel->connections) && TAILQ_EMPTY(&channel->waiting);

	if (!connection->stream_count && (spare || !takes_requests(connection)))
		connection_close(connection);
	else
		wake_first(channel);
}

static void on_close(struct connection *connection, void *owner)
{
	struct grpc_channel *channel = owner;

	TAILQ_REMOVE(&channel->connections, connection, link);
	wake_first(channel);
	if (channel->lost && TAILQ_EMPTY(&channel->connections))
		wake_up(channel->lost);
}

/* Until the peer has stated its limit, one stream is all that is safe. */
static size_t stream_limit(struct connection *connection)
{
	if (!connection->got_settings)
		return 1;

	uint32_t limit = nghttp2_session_get_remote_settings(
		connection->session, NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS);
	return limit < GRPC_STREAMS_PER_CONNECTION ? limit : GRPC_STREAMS_PER_CONNECTION;
}

static int find_connection(struct grpc_channel *channel, struct connection **found, struct err *e)
{
	static const struct connection_hooks hooks = { .on_change = on_change,
						       .on_close = on_close };
	struct connection *connection;
	size_t count = 0;
	bool awaits_settings = false;

	TAILQ_FOREACH(connection, &channel->connections, link) {
		if (!takes_requests(connection))
			continue;
		if (connection->stream_count < stream_limit(connection)) {
			*found = connection;
			return 0;
		}
		awaits_settings |= !connection->got_settings;
		count++;
	}
	if (awaits_settings || count >= GRPC_CONNECTIONS_PER_CHANNEL)
		return 0;

	int fd = grpc_socket_connect_in(channel->root_fd, channel->address, e);
	if (fd < 0)
		return -1;
	connection = connection_new(channel->base, fd, &hooks, channel);
	if (!connection)
		return err_nomem(e);
	TAILQ_INSERT_TAIL(&channel->connections, connection, link);
	*found = connection;
	return 0;
}

int slot_connection(struct channel_slot *slot, struct connection **found, struct err *e)
{
	struct grpc_channel *channel = slot->channel;

	*found = NULL;
	if (!channel)
		return err_set(e, ERR_PLUGIN_DOWN, 0, "the connection to the server was closed");

	struct channel_slot *first = TAILQ_FIRST(&channel->waiting);
	if ((!first || first == slot) && find_connection(channel, found, e) < 0)
		return -1;
	if (slot->waiting != !*found) {
		leave(slot);
		enter(slot, !*found);
	}
	return 0;
}
