#include "selftests/fuzz/peer.h"

#include <sys/socket.h>

enum {
	FRAME_HEADER_SIZE = 9,
	FRAME_SIZE_MAX = 16384,
	HPACK_SHORT_LENGTH = 127
};

static void put_number(struct wire_buffer *out, uint32_t number, int size)
{
	while (size-- > 0)
		wire_append(out, &(uint8_t){ number >> 8 * size }, 1);
}

void peer_send(struct peer *peer, struct wire_span bytes)
{
	if (peer->connected)
		send(peer->fd, bytes.data, bytes.size, MSG_NOSIGNAL | MSG_DONTWAIT);
}

void peer_send_frame(struct peer *peer, uint8_t type, uint8_t flags, uint32_t stream,
		     struct wire_span payload)
{
	AUTO_WIRE struct wire_buffer frame = { 0 };

	put_number(&frame, payload.size, 3);
	put_number(&frame, type << 8 | flags, 2);
	put_number(&frame, stream, 4);
	wire_append(&frame, payload.data, payload.size);
	peer_send(peer, wire_buffer_span(&frame));
}

static void put_hpack_string(struct wire_buffer *out, struct wire_span text)
{
	size_t rest = text.size;

	if (rest >= HPACK_SHORT_LENGTH) {
		put_number(out, HPACK_SHORT_LENGTH, 1);
		for (rest -= HPACK_SHORT_LENGTH; rest >= 0x80; rest >>= 7)
			put_number(out, rest | 0x80, 1);
	}
	put_number(out, rest, 1);
	wire_append(out, text.data, text.size);
}

void peer_send_headers(struct peer *peer, uint8_t flags, uint32_t stream, struct wire_span lines)
{
	AUTO_WIRE struct wire_buffer block = { 0 };

	while (lines.size > 0) {
		struct wire_span line = take_until(&lines, '\n');

		put_number(&block, 0, 1);
		put_hpack_string(&block, take_until(&line, ' '));
		put_hpack_string(&block, line);
	}
	peer_send_frame(peer, NGHTTP2_HEADERS, flags, stream, wire_buffer_span(&block));
}

void peer_send_message(struct peer *peer, uint8_t flags, uint32_t stream, bool compressed,
		       struct wire_span message)
{
	AUTO_WIRE struct wire_buffer body = { 0 };

	put_number(&body, compressed, 1);
	put_number(&body, message.size, 4);
	wire_append(&body, message.data, message.size);
	peer_send_frame(peer, NGHTTP2_DATA, flags, stream, wire_buffer_span(&body));
}

void peer_start(struct peer *peer, int fd, request_fn *on_request)
{
	*peer = (struct peer){ .connected = true, .fd = fd, .on_request = on_request };
	require(fd >= 0 && nghttp2_hd_inflate_new(&peer->inflater) == 0);
	if (!on_request)
		peer_send(peer, WIRE_SPAN(NGHTTP2_CLIENT_MAGIC, NGHTTP2_CLIENT_MAGIC_LEN));
	peer_send_frame(peer, NGHTTP2_SETTINGS, 0, 0, WIRE_SPAN("", 0));
}

void peer_hang_up(struct peer *peer)
{
	if (!peer->connected)
		return;
	fd_close(&peer->fd);
	nghttp2_hd_inflate_del(peer->inflater);
	grpc_metadata_free(&peer->headers);
	wire_buffer_free(&peer->data);
	wire_buffer_free(&peer->unread);
	wire_buffer_free(&peer->block);
	*peer = (struct peer){ 0 };
}

static void inflate_block(struct peer *peer)
{
	struct wire_span rest = wire_buffer_span(&peer->block);
	int flags = 0;

	grpc_metadata_free(&peer->headers);
	while (!(flags & NGHTTP2_HD_INFLATE_FINAL)) {
		nghttp2_nv field;
		ssize_t used = nghttp2_hd_inflate_hd2(peer->inflater, &field, &flags, rest.data,
						      rest.size, 1);

		require(used >= 0);
		take_bytes(&rest, used);
		if (!(flags & NGHTTP2_HD_INFLATE_EMIT))
			continue;
		require(nghttp2_check_header_name(field.name, field.namelen));
		require(nghttp2_check_header_value(field.value, field.valuelen));
		grpc_metadata_add(&peer->headers, (char *)field.name, (char *)field.value);
	}
	nghttp2_hd_inflate_end_headers(peer->inflater);
	wire_buffer_free(&peer->block);
}

static bool has(const struct peer *peer, const char *name, const char *value)
{
	const char *found = grpc_metadata_get(&peer->headers, name);

	return found && (!value || strcmp(found, value) == 0);
}

/* Returns the number of pseudo-headers. */
static size_t check_fields(const struct peer *peer)
{
	static const char *const of_one_hop[] = { "connection", "keep-alive", "transfer-encoding",
						  "upgrade",    "host",       "content-length" };
	size_t pseudo = 0, all = 0;

	for (size_t i = 0; i < ARRAY_SIZE(of_one_hop); i++)
		require(!has(peer, of_one_hop[i], NULL));
	for (struct grpc_header field = { 0 }; grpc_metadata_next(&peer->headers, &field); all++)
		if (*field.name == ':')
			require(pseudo++ == all);
	return pseudo;
}

static void check_block(struct peer *peer, uint32_t stream)
{
	inflate_block(peer);

	size_t pseudo = check_fields(peer);
	if (peer->on_request) {
		require(pseudo == 4 && has(peer, ":method", "POST") &&
			has(peer, ":scheme", "http"));
		require(has(peer, ":authority", "localhost") && has(peer, "te", "trailers"));
		require(has(peer, ":path", NULL) && has(peer, "content-type", NULL));
		require(stream > peer->last_stream);
	} else {
		require(pseudo == has(peer, ":status", NULL));
		require(peer->block_ends_stream ? has(peer, "grpc-status", NULL)
						: has(peer, ":status", "200"));
	}
	if (stream > peer->last_stream) {
		peer->last_stream = stream;
		wire_buffer_free(&peer->data);
	}
}

static void take_data(struct peer *peer, uint8_t flags, uint32_t stream, struct wire_span payload)
{
	wire_append(&peer->data, payload.data, payload.size);
	if (!(flags & NGHTTP2_FLAG_END_STREAM))
		return;
	/* An answer ends with its status. */
	require(peer->on_request);
	if (stream == peer->last_stream)
		peer->on_request(peer, stream, grpc_metadata_get(&peer->headers, ":path"));
}

/* False unless a whole frame is there. */
static bool take_frame(struct peer *peer, struct wire_span *unread)
{
	struct wire_span rest = *unread;
	size_t size = take_number(&rest, 3);
	uint8_t type = take_number(&rest, 1), flags = take_number(&rest, 1);
	uint32_t stream = take_number(&rest, 4);
	struct wire_span payload = take_bytes(&rest, size);

	if (unread->size < FRAME_HEADER_SIZE + size)
		return false;
	*unread = rest;
	require(size <= FRAME_SIZE_MAX && type <= NGHTTP2_CONTINUATION);
	if (type == NGHTTP2_DATA)
		take_data(peer, flags, stream, payload);
	if (type == NGHTTP2_HEADERS)
		peer->block_ends_stream = flags & NGHTTP2_FLAG_END_STREAM;
	if (type == NGHTTP2_HEADERS || type == NGHTTP2_CONTINUATION) {
		wire_append(&peer->block, payload.data, payload.size);
		if (flags & NGHTTP2_FLAG_END_HEADERS)
			check_block(peer, stream);
	}
	return true;
}

bool peer_read(struct peer *peer)
{
	static uint8_t bytes[1 << 16];

	if (!peer->connected || peer->deaf)
		return false;

	ssize_t size = recv(peer->fd, bytes, sizeof bytes, MSG_DONTWAIT);
	if (size < 0 && errno == EAGAIN)
		return false;
	if (size <= 0) {
		peer_hang_up(peer);
		return true;
	}
	wire_append(&peer->unread, bytes, size);

	struct wire_span rest = wire_buffer_span(&peer->unread);
	if (peer->on_request && !peer->greeted)
		require(same_bytes(take_bytes(&rest, NGHTTP2_CLIENT_MAGIC_LEN),
				   WIRE_SPAN(NGHTTP2_CLIENT_MAGIC, NGHTTP2_CLIENT_MAGIC_LEN)));
	peer->greeted = true;
	while (take_frame(peer, &rest))
		continue;
	require(wire_buffer_set(&peer->unread, rest) == 0);
	return true;
}
