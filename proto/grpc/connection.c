#include "proto/grpc/connection.h"

#include <string.h>

#include "nsutil/clock.h"
#include "nsutil/fd.h"
#include "nsutil/secret.h"
#include "proto/grpc/limits.h"

enum {
	READ_SIZE = 16 << 10,
	WRITE_SIZE = 64 << 10,
	WRITE_PIECES = 64,
	/* More frames than this are queued only for a peer that sends and does not read. */
	QUEUED_FRAME_LIMIT = 8 * GRPC_STREAMS_PER_CONNECTION
};

void connection_wipe_buffers(void)
{
	/* These go together with malloc(), so what libevent has allocated already is no obstacle.
	 */
	event_set_mem_functions(malloc, secret_realloc, secret_free);
}

void connection_flush_soon(struct connection *connection)
{
	wake_up(connection->flush);
}

void connection_break(struct connection *connection)
{
	connection->broken = true;
	shutdown(connection->fd, SHUT_RDWR);
}

static int gather_frames(struct connection *connection)
{
	while (evbuffer_get_length(connection->out) < WRITE_SIZE) {
		const uint8_t *bytes;
		ssize_t size = nghttp2_session_mem_send(connection->session, &bytes);

		if (size <= 0)
			return size < 0 ? -1 : 0;
		if (evbuffer_add(connection->out, bytes, size) < 0)
			return -1;
	}
	return 0;
}

/* Not evbuffer_write(), which raises SIGPIPE. */
static ssize_t write_some(struct connection *connection)
{
	struct iovec pieces[WRITE_PIECES];
	int count = evbuffer_peek(connection->out, -1, NULL, pieces, WRITE_PIECES);
	struct msghdr message = { .msg_iov = pieces,
				  .msg_iovlen = count < WRITE_PIECES ? count : WRITE_PIECES };
	ssize_t size = sendmsg(connection->fd, &message, MSG_NOSIGNAL | MSG_DONTWAIT);

	if (size > 0) {
		evbuffer_drain(connection->out, size);
		connection->written += size;
	}
	return size;
}

static void write_frames(struct connection *connection)
{
	while (!connection->broken) {
		if (gather_frames(connection) < 0) {
			connection_break(connection);
		} else if (!evbuffer_get_length(connection->out)) {
			return;
		} else if (write_some(connection) < 0) {
			if (errno == EAGAIN && event_add(connection->writable, NULL) == 0) {
				connection->blocked = true;
				return;
			}
			/* The peer may have answered before it left, so reading goes on. */
			connection_break(connection);
		}
	}
}

static void free_connection(struct connection *connection)
{
	event_release(&connection->readable);
	event_release(&connection->writable);
	event_release(&connection->flush);
	if (connection->out)
		evbuffer_free(connection->out);
	nghttp2_session_del(connection->session);
	fd_close(&connection->fd);
	free(connection);
}

void connection_close(struct connection *connection)
{
	/* A client that gives up must not send the requests that it had not yet sent. */
	if (connection->is_server) {
		write_frames(connection);
		nghttp2_session_terminate_session(connection->session, NGHTTP2_NO_ERROR);
		write_frames(connection);
	}
	while (!TAILQ_EMPTY(&connection->streams))
		stream_detach(TAILQ_FIRST(&connection->streams), STREAM_LOST, NGHTTP2_NO_ERROR);
	connection->hooks->on_close(connection, connection->owner);
	free_connection(connection);
}

static void on_flush(evutil_socket_t unused, short what, void *arg)
{
	struct connection *connection = arg;
	nghttp2_session *session = connection->session;

	(void)unused;
	if (what & EV_WRITE)
		connection->blocked = false;
	if (!connection->blocked)
		write_frames(connection);

	bool over = !nghttp2_session_want_read(session) && !nghttp2_session_want_write(session) &&
		    !evbuffer_get_length(connection->out);
	if (over || nghttp2_session_get_outbound_queue_size(session) > QUEUED_FRAME_LIMIT)
		connection_close(connection);
	else
		connection->hooks->on_change(connection, connection->owner);
}

static void on_readable(evutil_socket_t fd, short unused, void *arg)
{
	struct connection *connection = arg;
	uint8_t bytes[READ_SIZE];
	ssize_t size = recv(fd, bytes, sizeof bytes, MSG_DONTWAIT);

	(void)unused;
	if (size < 0 && errno == EAGAIN)
		return;

	bool ended = size <= 0 || nghttp2_session_mem_recv(connection->session, bytes, size) < 0;

	explicit_bzero(bytes, size > 0 ? size : 0);
	if (ended) {
		/* After an error of nghttp2's, the session can only be deleted. */
		connection_break(connection);
		connection_close(connection);
		return;
	}
	connection->last_read_ms = clock_now_ms();
	connection_flush_soon(connection);
}

struct connection *connection_new(struct event_base *base, int fd,
				  const struct connection_hooks *hooks, void *owner)
{
	struct connection *connection = malloc(sizeof *connection);

	if (!connection) {
		fd_close(&fd);
		return NULL;
	}
	*connection = (struct connection){
		.hooks = hooks,
		.owner = owner,
		.is_server = hooks->on_stream != NULL,
		.fd = fd,
		.readable = event_new(base, fd, EV_READ | EV_PERSIST, on_readable, connection),
		.writable = event_new(base, fd, EV_WRITE, on_flush, connection),
		.flush = event_new(base, -1, 0, on_flush, connection),
		.out = evbuffer_new(),
		.last_read_ms = clock_now_ms(),
	};
	TAILQ_INIT(&connection->streams);
	if (!connection->readable || !connection->writable || !connection->flush ||
	    !connection->out || session_start(connection) < 0 ||
	    event_add(connection->readable, NULL) < 0) {
		free_connection(connection);
		return NULL;
	}
	connection_flush_soon(connection);
	return connection;
}
