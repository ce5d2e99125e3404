#include "proto/grpc/message.h"

#include <endian.h>
#include <string.h>
#define ZLIB_CONST
#include <zlib.h>

#include "nsutil/secret.h"

enum {
	FLAG_PLAIN,
	FLAG_COMPRESSED
};

struct __attribute__((packed)) prefix {
	uint8_t flag;
	uint32_t big_endian_size;
};

#define refuse(e, code, ...) (err_fill(e, ERR_INVALID, 0, __VA_ARGS__), code)

int message_frame(struct evbuffer *body, struct wire_span message)
{
	struct prefix prefix = { FLAG_PLAIN, htobe32(message.size) };

	if (message.size > UINT32_MAX || evbuffer_expand(body, sizeof prefix + message.size) < 0 ||
	    evbuffer_add(body, &prefix, sizeof prefix) < 0)
		return -1;
	return message.size ? evbuffer_add(body, message.data, message.size) : 0;
}

uint64_t message_framed_size(struct evbuffer *body)
{
	struct prefix prefix;

	if (evbuffer_copyout(body, &prefix, sizeof prefix) != sizeof prefix)
		return 0;
	return sizeof prefix + (uint64_t)be32toh(prefix.big_endian_size);
}

static enum grpc_code too_large(size_t limit, struct err *e)
{
	return refuse(e, GRPC_RESOURCE_EXHAUSTED,
		      "the message is larger than the limit of %zu bytes", limit);
}

enum grpc_code message_check(struct evbuffer *body, size_t limit, struct err *e)
{
	uint64_t size = message_framed_size(body);

	if (size && size - sizeof(struct prefix) > limit)
		return too_large(limit, e);
	if (size && evbuffer_get_length(body) > size)
		return refuse(e, GRPC_INTERNAL, "there is more than one message");
	return GRPC_OK;
}

static void *zlib_allocate(void *unused, unsigned count, unsigned size)
{
	(void)unused;
	return calloc(count, size);
}

static void zlib_release(void *unused, void *memory)
{
	(void)unused;
	secret_free(memory);
}

static enum grpc_code inflate_message(struct wire_span packed, const char *encoding, size_t limit,
				      struct wire_buffer *out, struct err *e)
{
	enum {
		GZIP_OR_ZLIB_HEADER = 32
	};
	z_stream zlib = { .next_in = packed.data,
			  .avail_in = packed.size,
			  .zalloc = zlib_allocate,
			  .zfree = zlib_release };
	uint8_t piece[4096];

	if (!encoding || !strcmp(encoding, "identity"))
		return refuse(e, GRPC_INTERNAL, "the message is compressed, with no grpc-encoding");
	if (strcmp(encoding, "gzip") != 0 && strcmp(encoding, "deflate") != 0)
		return refuse(e, GRPC_UNIMPLEMENTED,
			      "grpc-encoding '%.40s' is not supported; use gzip, deflate or none",
			      encoding);

	int result = inflateInit2(&zlib, MAX_WBITS + GZIP_OR_ZLIB_HEADER);
	while (result == Z_OK && !out->failed && zlib.total_out <= limit) {
		zlib.next_out = piece;
		zlib.avail_out = sizeof piece;
		result = inflate(&zlib, Z_NO_FLUSH);
		if (zlib.total_out <= limit)
			wire_append(out, piece, sizeof piece - zlib.avail_out);
	}
	explicit_bzero(piece, sizeof piece);
	inflateEnd(&zlib);

	if (result == Z_MEM_ERROR || out->failed)
		return refuse(e, GRPC_UNAVAILABLE, "out of memory");
	if (zlib.total_out > limit)
		return too_large(limit, e);
	/* Another reader might inflate what follows the end, and see more than was checked. */
	if (result != Z_STREAM_END || zlib.avail_in)
		return refuse(e, GRPC_INTERNAL, "the message is not valid %s data", encoding);
	return GRPC_OK;
}

enum grpc_code message_open(struct evbuffer *body, const char *encoding, size_t limit,
			    struct wire_buffer *inflated, struct wire_span *message, struct err *e)
{
	size_t size = evbuffer_get_length(body);
	enum grpc_code code = message_check(body, limit, e);

	if (code != GRPC_OK)
		return code;
	if (!size)
		return refuse(e, GRPC_INTERNAL, "there is no message");
	if (size != message_framed_size(body))
		return refuse(e, GRPC_INTERNAL, "the message is cut short");

	const uint8_t *bytes = evbuffer_pullup(body, -1);
	if (!bytes)
		return refuse(e, GRPC_UNAVAILABLE, "out of memory");

	*message = WIRE_SPAN(bytes + sizeof(struct prefix), size - sizeof(struct prefix));
	if (bytes[0] == FLAG_PLAIN)
		return GRPC_OK;
	if (bytes[0] != FLAG_COMPRESSED)
		return refuse(e, GRPC_INTERNAL, "the message has the unknown flag %u", bytes[0]);

	code = inflate_message(*message, encoding, limit, inflated, e);
	*message = wire_buffer_span(inflated);
	return code;
}
