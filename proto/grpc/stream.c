#include "proto/grpc/stream.h"

#include <string.h>

#include "nsutil/util.h"
#include "proto/grpc/connection.h"

enum {
	SMALL_PIECE = 1024,
	USUAL_FIELDS = 16
};

int stream_init(struct stream *stream, struct event *wake)
{
	*stream = (struct stream){ .wake = wake, .in = evbuffer_new(), .out = evbuffer_new() };
	return stream->in && stream->out ? 0 : -1;
}

void stream_release(struct stream *stream)
{
	stream_reset(stream, NGHTTP2_CANCEL);
	grpc_metadata_free(&stream->pseudo_headers);
	grpc_metadata_free(&stream->headers);
	grpc_metadata_free(&stream->trailers);
	grpc_metadata_free(&stream->out_trailers);
	if (stream->in)
		evbuffer_free(stream->in);
	if (stream->out)
		evbuffer_free(stream->out);
	stream->in = stream->out = NULL;
}

void stream_attach(struct stream *stream, struct connection *connection, int32_t id)
{
	stream->state = STREAM_OPEN;
	stream->connection = connection;
	stream->id = id;
	TAILQ_INSERT_TAIL(&connection->streams, stream, link);
	connection->stream_count++;
}

void stream_detach(struct stream *stream, enum stream_state state, uint32_t reset_code)
{
	struct connection *connection = stream->connection;
	/* Output that is still queued will leave, unless the connection is lost. */
	bool left = state != STREAM_LOST || connection->written > stream->first_byte;

	nghttp2_session_set_stream_user_data(connection->session, stream->id, NULL);
	TAILQ_REMOVE(&connection->streams, stream, link);
	connection->stream_count--;
	stream->written = stream->first_byte && left;
	stream->connection = NULL;
	stream->state = state;
	stream->reset_code = reset_code;
	wake_up(stream->wake);
}

void stream_reset(struct stream *stream, uint32_t code)
{
	struct connection *connection = stream->connection;

	if (!connection)
		return;
	stream_detach(stream, STREAM_CLOSED, code);
	if (nghttp2_submit_rst_stream(connection->session, NGHTTP2_FLAG_NONE, stream->id, code) < 0)
		connection_break(connection);
	connection_flush_soon(connection);
}

/* Says how much there is, and stream_emit() moves it: nghttp2's own buffer lasts as long as the
 * connection and would keep a copy of the last request's secrets. */
static ssize_t offer_data(nghttp2_session *session, int32_t id, uint8_t *unused_buffer, size_t room,
			  uint32_t *flags, nghttp2_data_source *unused_source, void *arg)
{
	struct connection *connection = arg;
	struct stream *stream = nghttp2_session_get_stream_user_data(session, id);

	(void)unused_buffer;
	(void)unused_source;
	if (!stream)
		return NGHTTP2_ERR_DEFERRED;

	size_t size = evbuffer_get_length(stream->out);
	bool last = stream->finished && !connection->is_server && size <= room;
	if (!size && !last)
		return NGHTTP2_ERR_DEFERRED;
	*flags = NGHTTP2_DATA_FLAG_NO_COPY | (last ? NGHTTP2_DATA_FLAG_EOF : 0);
	return size < room ? size : room;
}

static const nghttp2_data_provider data_provider = { .read_callback = offer_data };

static nghttp2_nv field(const char *name, const char *value)
{
	return (nghttp2_nv){ (uint8_t *)name, (uint8_t *)value, strlen(name), strlen(value),
			     NGHTTP2_NV_FLAG_NONE };
}

/* A header block for nghttp2, which borrows the strings. */
struct fields {
	nghttp2_nv *list;
	size_t count;
	nghttp2_nv *allocated, usual[USUAL_FIELDS];
};

#define AUTO_FIELDS __attribute__((cleanup(fields_free)))

static void fields_free(struct fields *fields)
{
	free(fields->allocated);
}

/* `first`, then the metadata. */
static bool list_fields(struct fields *fields, const nghttp2_nv *first, size_t count,
			const struct grpc_metadata *metadata)
{
	size_t total = count + metadata->count;

	fields->allocated = total > USUAL_FIELDS ? reallocarray(NULL, total, sizeof *first) : NULL;
	fields->list = total > USUAL_FIELDS ? fields->allocated : fields->usual;
	if (!fields->list || metadata->text.failed)
		return false;
	for (fields->count = 0; fields->count < count; fields->count++)
		fields->list[fields->count] = first[fields->count];
	for (struct grpc_header header = { 0 }; grpc_metadata_next(metadata, &header);)
		fields->list[fields->count++] = field(header.name, header.value);
	return true;
}

int stream_request(struct stream *stream, struct connection *connection, const char *method,
		   const char *timeout, const struct grpc_metadata *metadata)
{
	/* Some servers refuse the socket paths that some clients send as the authority. */
	const nghttp2_nv first[] = {
		field(":method", "POST"),
		field(":scheme", "http"),
		field(":path", method),
		field(":authority", "localhost"),
		field("grpc-timeout", timeout ? timeout : ""),
	};
	AUTO_FIELDS struct fields fields = { 0 };

	if (!list_fields(&fields, first, ARRAY_SIZE(first) - !timeout, metadata))
		return -1;

	int32_t id = nghttp2_submit_request(connection->session, NULL, fields.list, fields.count,
					    &data_provider, stream);
	if (id < 0)
		return -1;
	stream_attach(stream, connection, id);
	connection_flush_soon(connection);
	return 0;
}

static void submitted(struct stream *stream, bool success)
{
	if (success)
		connection_flush_soon(stream->connection);
	else
		stream_reset(stream, NGHTTP2_INTERNAL_ERROR);
}

void stream_respond(struct stream *stream, const char *http_status,
		    const struct grpc_metadata *metadata, bool last)
{
	stream->responded = true;
	if (!stream->connection)
		return;

	const nghttp2_nv first = field(":status", http_status);
	AUTO_FIELDS struct fields fields = { 0 };

	submitted(stream, list_fields(&fields, &first, 1, metadata) &&
				  !nghttp2_submit_response(stream->connection->session, stream->id,
							   fields.list, fields.count,
							   last ? NULL : &data_provider));
}

static void resume_data(struct stream *stream)
{
	if (!stream->connection)
		return;

	/* Any other error means that the data was not waiting. */
	int result = nghttp2_session_resume_data(stream->connection->session, stream->id);
	submitted(stream, result != NGHTTP2_ERR_NOMEM);
}

static int move_bytes(struct evbuffer *to, struct evbuffer *from, size_t size)
{
	/* Moved as it is, each small piece would keep a whole block of libevent's. */
	if (size >= SMALL_PIECE || !evbuffer_get_length(to))
		return evbuffer_remove_buffer(from, to, size) == (int)size ? 0 : -1;

	const uint8_t *bytes = evbuffer_pullup(from, size);
	return bytes && evbuffer_add(to, bytes, size) == 0 ? evbuffer_drain(from, size) : -1;
}

int stream_write(struct stream *stream, struct evbuffer *source, size_t size)
{
	if (!size)
		return 0;
	resume_data(stream);
	return move_bytes(stream->out, source, size);
}

/* Not left to offer_data(), which is not asked while the peer's window is shut. */
static int submit_trailers(struct stream *stream, const struct grpc_metadata *trailers)
{
	AUTO_FIELDS struct fields fields = { 0 };

	if (!list_fields(&fields, NULL, 0, trailers))
		return -1;
	return nghttp2_submit_trailer(stream->connection->session, stream->id, fields.list,
				      fields.count);
}

void stream_finish(struct stream *stream, const struct grpc_metadata *trailers)
{
	if (stream->finished)
		return;
	stream->finished = true;
	if (!stream->connection)
		return;

	if (!trailers)
		resume_data(stream);
	else if (evbuffer_get_length(stream->out))
		submitted(stream, grpc_metadata_copy(&stream->out_trailers, trailers) == 0);
	else
		submitted(stream, submit_trailers(stream, trailers) == 0);
}

int stream_emit(struct stream *stream, size_t size)
{
	if (size && move_bytes(stream->connection->out, stream->out, size) < 0)
		return -1;
	if (evbuffer_get_length(stream->out))
		return 0;
	if (!stream->finished)
		wake_up(stream->wake);
	else if (stream->connection->is_server)
		return submit_trailers(stream, &stream->out_trailers);
	return 0;
}

void stream_credit(struct stream *stream)
{
	size_t size = stream->uncredited;

	stream->uncredited = 0;
	if (size && stream->connection && !stream->got_end)
		submitted(stream, !nghttp2_session_consume_stream(stream->connection->session,
								  stream->id, size));
}

size_t stream_buffered(const struct stream *stream)
{
	return evbuffer_get_length(stream->in) + evbuffer_get_length(stream->out) +
	       stream->pseudo_headers.text.size + stream->headers.text.size +
	       stream->trailers.text.size + stream->out_trailers.text.size;
}
