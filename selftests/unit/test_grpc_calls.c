/* A server and a channel in one event loop. The back server answers by the method's name; the front
 * one stands before it as nssup stands before a plugin. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include <cmocka.h>

#include "proto/grpc/limits.h"
#include "proto/grpc/server.h"
#include "proto/grpc/socket.h"

enum {
	PATIENCE_MS = 60000
};

struct hop {
	char path[64];
	struct grpc_server *server;
	struct grpc_channel *channel;
};

static struct world {
	char directory[32];
	struct event_base *base;
	struct hop front, back;
	struct grpc_call *held;
	struct grpc_reply *reply;
	enum grpc_code observed_code;
	unsigned replies, gone, observed, drained;
} w;

#define RUN_UNTIL(condition)                                                                       \
	while (!(condition))                                                                       \
	assert_int_equal(event_base_loop(w.base, EVLOOP_ONCE), 0)

static struct wire_span text(const char *string)
{
	return WIRE_SPAN(string, strlen(string));
}

static void on_gone(struct grpc_call *call, void *unused)
{
	(void)unused;
	assert_non_null(grpc_call_method(call));
	grpc_call_fail(call, GRPC_ABORTED, "an answer from within on_gone does nothing");
	w.gone++;
}

static void free_back(void)
{
	grpc_server_free(w.back.server);
	w.back.server = NULL;
}

static void answer(struct grpc_call *call, struct wire_span message, void *unused)
{
	const char *method = grpc_call_method(call);

	(void)unused;
	if (!strcmp(method, "/hold"))
		w.held = call;
	else if (!strcmp(method, "/fail"))
		grpc_call_fail(call, GRPC_NOT_FOUND, " 100%% of\n%s ", "caf\xc3\xa9");
	else
		grpc_call_respond(call, message);
	if (!strcmp(method, "/last"))
		free_back();
}

static void on_back_call(struct grpc_call *call, void *unused)
{
	(void)unused;
	grpc_call_watch(call, on_gone, NULL);
	grpc_call_read(call, answer, NULL);
}

static void pass_reply(struct grpc_reply *reply, void *call)
{
	if (!strcmp(grpc_call_method(call), "/replace"))
		grpc_call_reply_with(call, reply, text("replaced"));
	else
		grpc_call_reply(call, reply);
	grpc_reply_free(reply);
}

static void forward(struct grpc_call *call, struct wire_span message, void *unused)
{
	(void)unused;
	if (!strcmp(grpc_call_method(call), "/relay"))
		grpc_call_relay(call, w.back.channel);
	else
		assert_non_null(grpc_invoke(w.back.channel, grpc_call_method(call),
					    grpc_call_metadata(call), message, GRPC_NO_TIMEOUT,
					    pass_reply, call));
}

static void on_front_call(struct grpc_call *call, void *unused)
{
	(void)unused;
	grpc_call_read(call, forward, NULL);
}

static void serve(struct hop *hop, grpc_call_fn *on_call)
{
	struct err e;
	int fd = grpc_socket_listen(hop->path, 0600, &e);

	assert_true(fd >= 0);
	hop->server = grpc_server_new(w.base, fd, on_call, NULL);
	assert_non_null(hop->server);
}

static void open_hop(struct hop *hop, const char *name, grpc_call_fn *on_call)
{
	snprintf(hop->path, sizeof hop->path, "%s/%s", w.directory, name);
	serve(hop, on_call);
	hop->channel = grpc_channel_new(w.base, hop->path);
}

static void close_hop(struct hop *hop)
{
	grpc_channel_free(hop->channel);
	grpc_server_free(hop->server);
	unlink(hop->path);
}

static int set_up(void **unused)
{
	(void)unused;
	alarm(2 * PATIENCE_MS / 1000);
	w = (struct world){ .directory = "/tmp/nssup-grpc-XXXXXX", .base = event_base_new() };
	assert_non_null(mkdtemp(w.directory));
	open_hop(&w.back, "back", on_back_call);
	open_hop(&w.front, "front", on_front_call);
	return 0;
}

static int tear_down(void **unused)
{
	(void)unused;
	close_hop(&w.front);
	close_hop(&w.back);
	grpc_reply_free(w.reply);
	event_base_free(w.base);
	return rmdir(w.directory);
}

static void keep_reply(struct grpc_reply *reply, void *unused)
{
	(void)unused;
	grpc_reply_free(w.reply);
	w.reply = reply;
	w.replies++;
}

static void await_reply(void)
{
	unsigned before = w.replies;

	RUN_UNTIL(w.replies > before);
}

static enum grpc_code invoke(struct hop *hop, const char *method, struct wire_span message)
{
	unsigned before = w.replies;

	assert_non_null(
		grpc_invoke(hop->channel, method, NULL, message, PATIENCE_MS, keep_reply, NULL));
	assert_int_equal(w.replies, before);
	await_reply();
	return w.reply->code;
}

static struct grpc_invocation *hold(struct hop *hop, const struct grpc_metadata *metadata)
{
	struct grpc_invocation *invocation = grpc_invoke(hop->channel, "/hold", metadata, text("x"),
							 PATIENCE_MS, keep_reply, NULL);

	w.held = NULL;
	RUN_UNTIL(w.held);
	return invocation;
}

static void assert_message(struct wire_span expected)
{
	assert_int_equal(w.reply->code, GRPC_OK);
	assert_true(w.reply->has_message && w.reply->from_peer && !w.reply->trailers_only);
	assert_int_equal(w.reply->message.size, expected.size);
	if (expected.size)
		assert_memory_equal(w.reply->message.data, expected.data, expected.size);
}

static void assert_local(enum grpc_code code, bool reached_peer)
{
	assert_int_equal(w.reply->code, code);
	assert_false(w.reply->from_peer);
	assert_int_equal(w.reply->reached_peer, reached_peer);
}

static void messages_of_any_size_pass(void **unused)
{
	static const size_t sizes[] = { 0, 1, 16379, 65530, 65531, 3 << 20 };
	static uint8_t bytes[3 << 20];

	(void)unused;
	for (size_t i = 0; i < sizeof bytes; i++)
		bytes[i] = i % 251;
	for (size_t i = 0; i < 2 * ARRAY_SIZE(sizes); i++) {
		invoke(&w.front, i % 2 ? "/echo" : "/relay", WIRE_SPAN(bytes, sizes[i / 2]));
		assert_message(WIRE_SPAN(bytes, sizes[i / 2]));
	}
}

static void a_reply_is_reproduced(void **unused)
{
	(void)unused;
	assert_int_equal(invoke(&w.front, "/fail", text("")), GRPC_NOT_FOUND);
	assert_string_equal(w.reply->text, " 100% of\ncaf\xc3\xa9 ");
	assert_true(w.reply->trailers_only && w.reply->from_peer && !w.reply->has_message);

	invoke(&w.front, "/replace", text("original"));
	assert_message(text("replaced"));
}

static void a_call_shows_its_caller(void **unused)
{
	struct grpc_metadata metadata = { 0 };

	(void)unused;
	grpc_metadata_add(&metadata, "trace", "7");
	grpc_metadata_add(&metadata, "grpc-encoding", "gzip");
	struct grpc_invocation *invocation = hold(&w.back, &metadata);
	grpc_metadata_free(&metadata);

	assert_string_equal(grpc_metadata_get(grpc_call_metadata(w.held), "trace"), "7");
	assert_null(grpc_metadata_get(grpc_call_metadata(w.held), "grpc-encoding"));
	assert_null(grpc_metadata_get(grpc_call_metadata(w.held), "grpc-timeout"));
	assert_in_range(grpc_call_remaining_ms(w.held), 1, PATIENCE_MS);
	assert_int_equal(grpc_call_peer(w.held).pid, getpid());

	grpc_invocation_cancel(invocation);
	RUN_UNTIL(w.gone);
	assert_int_equal(w.replies, 0);
}

static void a_timeout_ends_an_unanswered_call(void **unused)
{
	struct err e;

	(void)unused;
	free_back();
	int silent = grpc_socket_listen(w.back.path, 0600, &e);
	grpc_invoke(w.back.channel, "/echo", NULL, text(""), 50, keep_reply, NULL);
	await_reply();
	assert_int_equal(w.reply->code, GRPC_DEADLINE_EXCEEDED);
	assert_false(w.reply->from_peer);
	close(silent);
}

static void message_limits_hold(void **unused)
{
	(void)unused;
	grpc_server_set_message_limit(w.back.server, 4);
	assert_int_equal(invoke(&w.back, "/echo", text("1234")), GRPC_OK);
	assert_int_equal(invoke(&w.back, "/echo", text("12345")), GRPC_RESOURCE_EXHAUSTED);
	assert_int_equal(w.gone, 1);

	grpc_channel_set_message_limit(w.back.channel, 3);
	invoke(&w.back, "/echo", text("1234"));
	assert_local(GRPC_RESOURCE_EXHAUSTED, true);
}

static void a_lost_peer_is_unavailable(void **unused)
{
	(void)unused;
	hold(&w.back, NULL);
	grpc_channel_disconnect(w.back.channel);
	assert_int_equal(w.replies, 0);
	RUN_UNTIL(w.replies && w.gone);
	assert_local(GRPC_UNAVAILABLE, true);

	free_back();
	invoke(&w.back, "/echo", text(""));
	assert_local(GRPC_UNAVAILABLE, false);
	assert_int_equal(invoke(&w.front, "/echo", text("")), GRPC_UNAVAILABLE);
	assert_non_null(strstr(w.reply->text, w.back.path));
}

static void a_request_that_never_left_goes_to_the_next_server(void **unused)
{
	(void)unused;
	invoke(&w.back, "/echo", text("first"));
	free_back();
	serve(&w.back, on_back_call);
	invoke(&w.back, "/echo", text("second"));
	assert_message(text("second"));
}

static void a_server_may_be_freed_from_its_callback(void **unused)
{
	(void)unused;
	hold(&w.back, NULL);
	grpc_invoke(w.back.channel, "/last", NULL, text("bye"), PATIENCE_MS, keep_reply, NULL);
	RUN_UNTIL(w.replies == 2);
	assert_true(w.reply->from_peer);
	assert_int_equal(w.gone, 1);
}

static void free_channel(struct grpc_reply *reply, void *unused)
{
	grpc_channel_free(w.back.channel);
	w.back.channel = NULL;
	keep_reply(reply, unused);
}

static void a_channel_may_be_freed_from_its_callback(void **unused)
{
	(void)unused;
	hold(&w.back, NULL);
	grpc_invoke(w.back.channel, "/echo", NULL, text(""), PATIENCE_MS, free_channel, NULL);
	RUN_UNTIL(w.replies == 2);
	assert_local(GRPC_UNAVAILABLE, true);
}

static void observe(const char *method, enum grpc_code code, int64_t duration_us, void *unused)
{
	(void)unused;
	assert_string_equal(method, "/hold");
	assert_true(duration_us > 0);
	w.observed_code = code;
	w.observed++;
}

static void on_drained(void *unused)
{
	(void)unused;
	w.drained++;
	free_back();
}

static void a_drain_waits_for_the_last_call(void **unused)
{
	(void)unused;
	grpc_server_observe(w.back.server, observe, NULL);
	grpc_invocation_cancel(hold(&w.back, NULL));
	RUN_UNTIL(w.observed);
	assert_int_equal(w.observed_code, GRPC_CANCELLED);

	hold(&w.back, NULL);
	grpc_server_drain(w.back.server, on_drained, NULL);
	assert_int_equal(invoke(&w.back, "/echo", text("")), GRPC_UNAVAILABLE);
	assert_int_equal(w.drained, 0);

	grpc_call_respond(w.held, text("done"));
	RUN_UNTIL(w.drained && w.replies == 2);
	assert_message(text("done"));
	assert_int_equal(w.observed, 2);
	assert_int_equal(w.observed_code, GRPC_OK);
}

static void calls_beyond_one_connection_open_another(void **unused)
{
	enum {
		COUNT = GRPC_STREAMS_PER_CONNECTION + 1
	};

	(void)unused;
	for (int i = 0; i < COUNT; i++)
		hold(&w.back, NULL);
	assert_int_equal(w.replies, 0);
	free_back();
	RUN_UNTIL(w.replies == COUNT);
	assert_int_equal(w.gone, COUNT);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(messages_of_any_size_pass),
		TEST(a_reply_is_reproduced),
		TEST(a_call_shows_its_caller),
		TEST(a_timeout_ends_an_unanswered_call),
		TEST(message_limits_hold),
		TEST(a_lost_peer_is_unavailable),
		TEST(a_request_that_never_left_goes_to_the_next_server),
		TEST(a_server_may_be_freed_from_its_callback),
		TEST(a_channel_may_be_freed_from_its_callback),
		TEST(a_drain_waits_for_the_last_call),
		TEST(calls_beyond_one_connection_open_another),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
