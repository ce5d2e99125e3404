/* peer.h: the far end of one of the proxy's connections, a caller or the plugin.
 *
 * It sends what it is told to, and checks all that it reads: however it has behaved, the proxy
 * must send it nothing but sound gRPC. It never blocks, and drops what the socket does not take. */
#pragma once

#include <nghttp2/nghttp2.h>

#include "proto/grpc/metadata.h"
#include "selftests/fuzz/harness.h"

struct peer;
/* Hears of each whole request that the plugin gets. */
typedef void request_fn(struct peer *plugin, uint32_t stream, const char *method);

/* All zeros is a peer that has hung up. */
struct peer {
	bool connected;
	bool deaf;
	int fd;
	request_fn *on_request;       /* NULL for a caller */
	uint32_t last_stream;         /* the highest that the proxy has sent headers for */
	struct grpc_metadata headers; /* the latest block */
	struct wire_buffer data;      /* since the latest block that began a stream */

	/* Private. */
	struct wire_buffer unread, block;
	bool greeted, block_ends_stream;
	nghttp2_hd_inflater *inflater;
};

/* Takes `fd`. */
void peer_start(struct peer *peer, int fd, request_fn *on_request);
void peer_hang_up(struct peer *peer);
/* False if there was nothing to read. */
bool peer_read(struct peer *peer);

void peer_send(struct peer *peer, struct wire_span bytes);
void peer_send_frame(struct peer *peer, uint8_t type, uint8_t flags, uint32_t stream,
		     struct wire_span payload);
/* Each line is a name, a space and a value. */
void peer_send_headers(struct peer *peer, uint8_t flags, uint32_t stream, struct wire_span lines);
void peer_send_message(struct peer *peer, uint8_t flags, uint32_t stream, bool compressed,
		       struct wire_span message);
