/* limits.h: what a peer can make nssup hold.
 * docs/reference/proxy.md says what happens at each limit. */
#pragma once

enum {
	/* The default for a message that is decoded. Relayed ones may have any size. */
	GRPC_MESSAGE_LIMIT = 16 << 20,
	/* One block of headers or trailers, counted as HTTP/2 does: 32 bytes extra for each. */
	GRPC_METADATA_LIMIT = 64 << 10,
	/* A status message of nssup's own, once encoded. Peers may refuse 8 KiB of trailers. */
	GRPC_TEXT_LIMIT = 4096,

	GRPC_STREAMS_PER_CONNECTION = 1024,
	GRPC_CALLS_PER_SERVER = 4096,
	GRPC_CONNECTIONS_PER_SERVER = 1024,
	GRPC_CONNECTIONS_PER_CHANNEL = 16,

	/* What all the calls of a server may buffer. A small call is served even beyond that. */
	GRPC_BUFFERED_LIMIT = 64 << 20,
	GRPC_SMALL_CALL = 8 << 10
};
