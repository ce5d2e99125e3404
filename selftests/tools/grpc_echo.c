/* A gRPC server on $CSI_ENDPOINT that answers every unary call with its request. It is quick enough
 * not to hide a proxy's delay, and passes for a plugin that is ready and has no capabilities. */
#include <stdio.h>

#include "proto/grpc/server.h"
#include "proto/grpc/socket.h"

static void echo(struct grpc_call *call, struct wire_span message, void *unused)
{
	(void)unused;
	grpc_call_respond(call, message);
}

static void on_call(struct grpc_call *call, void *unused)
{
	grpc_call_read(call, echo, unused);
}

int main(void)
{
	const char *endpoint = getenv("CSI_ENDPOINT");
	struct err e;
	int fd = grpc_socket_listen(endpoint ? endpoint : "", 0666, &e);

	if (fd < 0) {
		fprintf(stderr, "grpc_echo: CSI_ENDPOINT: %s\n", e.msg);
		return 1;
	}

	struct event_base *base = event_base_new();
	return !base || !grpc_server_new(base, fd, on_call, NULL) || event_base_dispatch(base) < 0;
}
