/* Sets nghttp2 up, checks the frames it reads and notes them in streams. Internal. */
#include "proto/grpc/connection.h"

#include <string.h>

#include "nsutil/secret.h"
#include "nsutil/text.h"
#include "proto/grpc/limits.h"

enum {
	FRAME_HEADER_SIZE = 9,
	FIELD_OVERHEAD = 32,
	CONNECTION_WINDOW = 16 << 20
};

static struct stream *stream_of(nghttp2_session *session, const nghttp2_frame *frame)
{
	return nghttp2_session_get_stream_user_data(session, frame->hd.stream_id);
}

static bool ends_stream(const nghttp2_frame *frame)
{
	return (frame->hd.type == NGHTTP2_HEADERS || frame->hd.type == NGHTTP2_DATA) &&
	       (frame->hd.flags & NGHTTP2_FLAG_END_STREAM);
}

static void set_fault(struct stream *stream, enum stream_fault fault)
{
	if (stream->fault == STREAM_SOUND)
		stream->fault = fault;
}

static int reset(nghttp2_session *session, const nghttp2_frame *frame, uint32_t code)
{
	int result =
		nghttp2_submit_rst_stream(session, NGHTTP2_FLAG_NONE, frame->hd.stream_id, code);

	return result < 0 ? NGHTTP2_ERR_CALLBACK_FAILURE : 0;
}

static int on_begin_headers(nghttp2_session *session, const nghttp2_frame *frame, void *arg)
{
	struct connection *connection = arg;
	struct stream *stream = stream_of(session, frame);

	/* A server's push can come before it has seen the setting that forbids it. */
	if (frame->hd.type != NGHTTP2_HEADERS)
		return NGHTTP2_ERR_CALLBACK_FAILURE;

	if (connection->is_server && frame->headers.cat == NGHTTP2_HCAT_REQUEST) {
		stream = connection->hooks->on_stream(connection, connection->owner);
		if (!stream)
			return reset(session, frame, NGHTTP2_REFUSED_STREAM);
		stream_attach(stream, connection, frame->hd.stream_id);
		nghttp2_session_set_stream_user_data(session, stream->id, stream);
	}
	if (stream) {
		stream->block_size = 0;
		if (stream->got_headers && !ends_stream(frame))
			set_fault(stream, STREAM_MALFORMED);
	}
	return 0;
}

static enum stream_fault add_field(struct stream *stream, struct grpc_metadata *block,
				   const char *name, const char *value)
{
	static const char *const request_pseudo[] = { ":method", ":scheme", ":path", NULL };
	static const char *const response_pseudo[] = { ":status", NULL };
	static const char *const forbidden[] = { "connection",       "keep-alive",
						 "proxy-connection", "transfer-encoding",
						 "upgrade",          NULL };
	/* These describe one hop, and would be wrong on the next. */
	static const char *const dropped[] = { "host", "content-length", NULL };

	if (name[0] == ':') {
		if (stream->got_headers || block->count ||
		    !text_is_among(name, stream->connection->is_server ? request_pseudo
								       : response_pseudo) ||
		    grpc_metadata_get(&stream->pseudo_headers, name))
			return STREAM_MALFORMED;
		block = &stream->pseudo_headers;
	}
	if (text_is_among(name, forbidden) ||
	    (!strcmp(name, "te") && strcmp(value, "trailers") != 0))
		return STREAM_MALFORMED;
	if (!text_is_among(name, dropped) && grpc_metadata_add(block, name, value) < 0)
		return STREAM_NO_MEMORY;
	return STREAM_SOUND;
}

static int on_header(nghttp2_session *session, const nghttp2_frame *frame, const uint8_t *name,
		     size_t name_size, const uint8_t *value, size_t value_size,
		     uint8_t unused_flags, void *arg)
{
	struct connection *connection = arg;
	struct stream *stream = stream_of(session, frame);

	(void)unused_flags;
	if (!stream || stream->fault)
		return 0;

	bool in_trailers = stream->got_headers || (!connection->is_server && ends_stream(frame));
	bool valid_name = nghttp2_check_header_name(name, name_size);

	stream->block_size += name_size + value_size + FIELD_OVERHEAD;
	if (stream->block_size > GRPC_METADATA_LIMIT)
		stream->fault = STREAM_OVERSIZED;
	else if (valid_name && name[0] == ':' && !strcmp((const char *)name, ":authority"))
		return 0; /* it is never passed on, so anything will do */
	else if (!valid_name || !nghttp2_check_header_value(value, value_size))
		stream->fault = STREAM_MALFORMED;
	else
		stream->fault =
			add_field(stream, in_trailers ? &stream->trailers : &stream->headers,
				  (const char *)name, (const char *)value);
	return 0;
}

static int on_data(nghttp2_session *session, uint8_t unused_flags, int32_t id, const uint8_t *data,
		   size_t size, void *unused)
{
	struct stream *stream = nghttp2_session_get_stream_user_data(session, id);

	(void)unused_flags;
	(void)unused;
	if (stream) {
		stream->uncredited += size;
		if (!stream->fault && evbuffer_add(stream->in, data, size) < 0)
			set_fault(stream, STREAM_NO_MEMORY);
		wake_up(stream->wake);
	}
	/* Only a stream's own window holds it back, so that it cannot starve the others. */
	return nghttp2_session_consume_connection(session, size) < 0 ? NGHTTP2_ERR_CALLBACK_FAILURE
								     : 0;
}

static int on_frame_received(nghttp2_session *session, const nghttp2_frame *frame, void *arg)
{
	struct connection *connection = arg;
	struct stream *stream = stream_of(session, frame);

	if (frame->hd.type == NGHTTP2_SETTINGS)
		connection->got_settings = true;
	if (!stream || (frame->hd.type != NGHTTP2_HEADERS && frame->hd.type != NGHTTP2_DATA))
		return 0;

	if (!stream->got_headers) {
		if (frame->hd.type == NGHTTP2_DATA)
			set_fault(stream, STREAM_MALFORMED);
		stream->got_headers = true;
		stream->trailers_only = ends_stream(frame);
	}
	stream->got_end |= ends_stream(frame);
	wake_up(stream->wake);
	return 0;
}

static int before_frame_sent(nghttp2_session *session, const nghttp2_frame *frame, void *arg)
{
	struct connection *connection = arg;
	struct stream *stream = stream_of(session, frame);

	if (stream && !stream->first_byte)
		stream->first_byte = connection->written + evbuffer_get_length(connection->out);
	return 0;
}

static int send_data(nghttp2_session *session, nghttp2_frame *frame, const uint8_t *header,
		     size_t size, nghttp2_data_source *unused, void *arg)
{
	struct connection *connection = arg;
	struct stream *stream = stream_of(session, frame);

	(void)unused;
	if (!stream || evbuffer_add(connection->out, header, FRAME_HEADER_SIZE) < 0 ||
	    stream_emit(stream, size) < 0)
		return NGHTTP2_ERR_CALLBACK_FAILURE;
	return 0;
}

static int on_frame_sent(nghttp2_session *session, const nghttp2_frame *frame, void *arg)
{
	struct connection *connection = arg;

	/* A client that is still sending can stop: the answer is complete. */
	if (connection->is_server && ends_stream(frame) &&
	    nghttp2_session_get_stream_remote_close(session, frame->hd.stream_id) == 0)
		return reset(session, frame, NGHTTP2_NO_ERROR);
	return 0;
}

static int on_stream_closed(nghttp2_session *session, int32_t id, uint32_t code, void *unused)
{
	struct stream *stream = nghttp2_session_get_stream_user_data(session, id);

	(void)unused;
	if (stream)
		stream_detach(stream, STREAM_CLOSED, code);
	return 0;
}

static void *allocate(size_t size, void *unused)
{
	(void)unused;
	return malloc(size);
}

static void *allocate_zeroed(size_t count, size_t size, void *unused)
{
	(void)unused;
	return calloc(count, size);
}

static void *reallocate(void *memory, size_t size, void *unused)
{
	(void)unused;
	return secret_realloc(memory, size);
}

static void release(void *memory, void *unused)
{
	(void)unused;
	secret_free(memory);
}

static int create_session(struct connection *connection, nghttp2_session_callbacks *callbacks,
			  nghttp2_option *options)
{
	nghttp2_mem memory = { NULL, allocate, release, allocate_zeroed, reallocate };
	nghttp2_session *session;

	nghttp2_session_callbacks_set_on_begin_headers_callback(callbacks, on_begin_headers);
	nghttp2_session_callbacks_set_on_header_callback(callbacks, on_header);
	nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, on_data);
	nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, on_frame_received);
	nghttp2_session_callbacks_set_before_frame_send_callback(callbacks, before_frame_sent);
	nghttp2_session_callbacks_set_send_data_callback(callbacks, send_data);
	nghttp2_session_callbacks_set_on_frame_send_callback(callbacks, on_frame_sent);
	nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, on_stream_closed);

	/* nghttp2's own checks refuse the socket paths that real clients send as :authority. */
	nghttp2_option_set_no_http_messaging(options, 1);
	nghttp2_option_set_no_auto_window_update(options, 1);
	nghttp2_option_set_no_closed_streams(options, 1);
	nghttp2_option_set_max_send_header_block_length(options, 2 * (size_t)GRPC_METADATA_LIMIT);

	if ((connection->is_server ? nghttp2_session_server_new3 : nghttp2_session_client_new3)(
		    &session, callbacks, connection, options, &memory) < 0)
		return -1;
	connection->session = session;
	return 0;
}

int session_start(struct connection *connection)
{
	static const nghttp2_settings_entry server = { NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS,
						       GRPC_STREAMS_PER_CONNECTION };
	static const nghttp2_settings_entry client = { NGHTTP2_SETTINGS_ENABLE_PUSH, 0 };
	nghttp2_session_callbacks *callbacks = NULL;
	nghttp2_option *options = NULL;
	bool failed = nghttp2_session_callbacks_new(&callbacks) < 0 ||
		      nghttp2_option_new(&options) < 0 ||
		      create_session(connection, callbacks, options) < 0 ||
		      nghttp2_submit_settings(connection->session, NGHTTP2_FLAG_NONE,
					      connection->is_server ? &server : &client, 1) < 0 ||
		      nghttp2_session_set_local_window_size(connection->session, NGHTTP2_FLAG_NONE,
							    0, CONNECTION_WINDOW) < 0;

	nghttp2_session_callbacks_del(callbacks);
	nghttp2_option_del(options);
	return failed ? -1 : 0;
}
