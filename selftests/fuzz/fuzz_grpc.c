/* The proxy, from its socket to the plugin's, between a caller and a plugin that follow a script.
 * A step is a move, flags, a stream, and a payload with two bytes of length.
 *
 * Calls that change a volume need workers and mounts, so here they are only read and passed on;
 * fuzz_csi.c has their messages. */
#include <sys/syscall.h>
#include <unistd.h>

#include "proto/csi.h"
#include "proto/grpc/serving.h"
#include "proto/grpc/socket.h"
#include "selftests/fuzz/peer.h"
#include "supervisor/api/csi/calls.h"

#define TEXT(text) WIRE_SPAN(text, sizeof(text) - 1)
#define UNKNOWN_METHOD "/fuzz.Unknown/Call"
#define GRPC_TYPE "content-type application/grpc\n"

/* A move's number is doubled, and is one more for the plugin. */
enum move {
	SEND_HEADERS,
	SEND_MESSAGE,
	SEND_COMPRESSED,
	SEND_FRAME, /* the payload begins with its type */
	SEND_BYTES,
	SEND_BULK, /* as many frames of zeros as the flags say */
	SWITCH_READING,
	HANG_UP,
	WAIT, /* for as many milliseconds as the square of the flags */
	DRAIN,
	MOVE_COUNT
};

enum {
	STEPS_MAX = 200,
	PLUGINS_MAX = 32,
	LAST_FRAME = NGHTTP2_FLAG_END_HEADERS | NGHTTP2_FLAG_END_STREAM
};

static int64_t now_ms = 1000;
static struct event_base *base;
static int listener;

static struct world {
	struct node node;
	struct router *router;
	struct peer caller, plugins[PLUGINS_MAX], *plugin; /* the latest to connect */
	bool draining, drained;
} w;

/* Time passes only when the script says so, for libevent and nghttp2 too. */
int clock_gettime(clockid_t clock, struct timespec *time)
{
	if (clock != CLOCK_MONOTONIC && clock != CLOCK_MONOTONIC_COARSE)
		return (int)syscall(SYS_clock_gettime, clock, time);
	*time = (struct timespec){ now_ms / 1000, now_ms % 1000 * 1000000 };
	return 0;
}

void fuzz_start(void)
{
	struct err e;

	require(base = event_base_new());
	require_ok((listener = grpc_socket_listen("plugin.sock", 0600, &e)) >= 0);
}

static void answer(struct peer *plugin, uint32_t stream, struct wire_span message)
{
	peer_send_headers(plugin, NGHTTP2_FLAG_END_HEADERS, stream,
			  TEXT(":status 200\n" GRPC_TYPE));
	peer_send_message(plugin, 0, stream, false, message);
	peer_send_headers(plugin, LAST_FRAME, stream, TEXT("grpc-status 0"));
}

/* The plugin answers by itself until it counts as ready. */
static void on_request(struct peer *plugin, uint32_t stream, const char *method)
{
	require(*method == '/');
	if (!link_is_up(w.node.link))
		answer(plugin, stream, TEXT(""));
}

static bool accept_plugin(void)
{
	AUTO_FD int fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC);

	if (fd < 0)
		return false;
	for (struct peer *peer = w.plugins; fd >= 0 && peer < w.plugins + PLUGINS_MAX; peer++)
		if (!peer->connected)
			peer_start(w.plugin = peer, fd_take(&fd), on_request);
	return true;
}

/* Until nobody has anything to say. */
static void settle(int64_t wait_ms)
{
	now_ms += wait_ms;
	for (bool busy = true; busy;) {
		require(event_base_loop(base, EVLOOP_NONBLOCK) >= 0);
		busy = accept_plugin();
		busy |= peer_read(&w.caller);
		for (size_t i = 0; i < PLUGINS_MAX; i++)
			busy |= peer_read(&w.plugins[i]);
	}
}

static void connect_caller(void)
{
	struct err e;

	if (!w.caller.connected && !w.draining)
		peer_start(&w.caller, grpc_socket_connect("csi.sock", &e), NULL);
}

static void hang_up_all(void)
{
	peer_hang_up(&w.caller);
	for (size_t i = 0; i < PLUGINS_MAX; i++)
		peer_hang_up(&w.plugins[i]);
}

static void on_drained(void *unused)
{
	(void)unused;
	require(!w.drained);
	w.drained = true;
}

static void send_bulk(struct peer *peer, uint32_t stream, unsigned frames)
{
	static const uint8_t zeros[16000];

	while (frames-- > 0)
		peer_send_frame(peer, NGHTTP2_DATA, 0, stream, WIRE_SPAN(zeros, sizeof zeros));
}

static void step(struct wire_span *script)
{
	unsigned code = take_number(script, 1), flags = take_number(script, 1);
	uint32_t stream = take_number(script, 1);
	struct wire_span payload = take_bytes(script, take_number(script, 2));
	struct peer *peer = code % 2 ? w.plugin : &w.caller;
	enum move move = code / 2 % MOVE_COUNT;

	connect_caller();
	if (move == SEND_HEADERS) {
		peer_send_headers(peer, flags, stream, payload);
	} else if (move == SEND_MESSAGE || move == SEND_COMPRESSED) {
		peer_send_message(peer, flags, stream, move == SEND_COMPRESSED, payload);
	} else if (move == SEND_FRAME) {
		uint8_t type = take_number(&payload, 1);

		peer_send_frame(peer, type, flags, stream, payload);
	} else if (move == SEND_BYTES) {
		peer_send(peer, payload);
	} else if (move == SEND_BULK) {
		send_bulk(peer, stream, flags % 8);
	} else if (move == SWITCH_READING) {
		peer->deaf = peer->connected && !peer->deaf;
	} else if (move == HANG_UP) {
		peer_hang_up(peer);
	} else if (move == DRAIN && !w.draining) {
		w.draining = true;
		router_drain(w.router, on_drained, NULL);
	}
	/* With the top bit, the step arrives together with the next. */
	if (code < 0x80)
		settle(move == WAIT ? flags * flags : 0);
}

static void require_ready(void)
{
	for (int tries = 0; !link_is_up(w.node.link); tries++) {
		require(tries < 10);
		settle(1000);
	}
}

/* Whatever came before, a sound call passes unchanged. */
static void require_service(void)
{
	require_ready();
	connect_caller();
	peer_send_headers(&w.caller, NGHTTP2_FLAG_END_HEADERS, 1,
			  TEXT(":method POST\n:path " UNKNOWN_METHOD "\n" GRPC_TYPE));
	peer_send_message(&w.caller, NGHTTP2_FLAG_END_STREAM, 1, false, TEXT("ask"));
	settle(0);
	require(same_bytes(wire_buffer_span(&w.plugin->data), TEXT("\0\0\0\0\3ask")));
	answer(w.plugin, w.plugin->last_stream, TEXT("tell"));
	settle(0);
	require(same_bytes(wire_buffer_span(&w.caller.data), TEXT("\0\0\0\0\4tell")));
	require(strcmp(grpc_metadata_get(&w.caller.headers, "grpc-status") ?: "", "0") == 0);
}

static void pass_on(struct grpc_call *call, struct wire_span message, void *unused)
{
	(void)unused;
	pass_message(&w.node, call, message, NULL);
}

static void read_call(struct grpc_call *call, void *unused)
{
	grpc_call_read(call, pass_on, unused);
}

static void converse(struct wire_span script)
{
	const struct grpc_server *server = router_server(w.router);

	link_connect(w.node.link);
	require_ready();
	for (int steps = 0; script.size > 0 && steps < STEPS_MAX; steps++)
		step(&script);
	settle(0);
	hang_up_all();
	settle(0);
	require(!server->call_count && !server->connection_count && !server->buffered);
	require(w.drained == w.draining);
	if (!w.draining)
		require_service();
}

void fuzz_one(struct wire_span input)
{
	static const struct settings settings = { .mount_group = true, .volume_condition = true };
	struct route volume_routes[] = {
		{ .method = CSI_NODE_STAGE_VOLUME },   { .method = CSI_NODE_UNSTAGE_VOLUME },
		{ .method = CSI_NODE_PUBLISH_VOLUME }, { .method = CSI_NODE_UNPUBLISH_VOLUME },
		{ .method = CSI_NODE_EXPAND_VOLUME },
	};
	struct err e;

	w = (struct world){ .plugin = w.plugins };
	w.node.settings = &settings;
	w.node.roots.preset = &presets[ORCHESTRATOR_SWARM];
	require_ok(w.node.link = link_new(base, "plugin.sock", &e));
	require_ok(w.router = router_new(base, w.node.link, "csi.sock", 5000, &e));

	struct calls *calls = calls_new(&w.node, NULL, w.router);
	for (size_t i = 0; i < ARRAY_SIZE(volume_routes); i++) {
		volume_routes[i].handle = read_call;
		router_add(w.router, &volume_routes[i]);
	}
	converse(input);
	router_free(w.router);
	free(calls);
	link_free(w.node.link);
	hang_up_all();
	require(event_base_get_num_events(base, EVENT_BASE_COUNT_ADDED) == 0);
}
