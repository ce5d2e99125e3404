/* Messages that no encoder writes, and that every decoder takes. */
#include "proto/csi.h"
#include "selftests/unit/support.h"
#include "supervisor/volume/request/redact.h"
#include "supervisor/volume/request/request.h"

#define BYTES(literal) WIRE_SPAN(literal, sizeof(literal) - 1)
#define MOUNT_WITH(three_letters) "\x12\x05\x12\x03" three_letters
#define TOO_LARGE_A_TAG "\xf8\xff\xff\xff\x7f\x01"

static struct err e;

static void test_the_parts_of_a_nested_message_are_merged(void **state)
{
	AUTO_WIRE struct wire_buffer merged = { 0 };

	(void)state;
	csi_merge(&merged, BYTES("\x0a\x02\x08\x01\x12\x01x\x08\x07\x0a\x02\x10\x02"), 1);
	assert_int_equal(merged.size, 4);
	assert_memory_equal(merged.data, "\x08\x01\x10\x02", 4);
}

static void test_flags_are_hidden_in_every_part_of_a_capability(void **state)
{
	static const char said[] = "-o one,two,six, failed";
	char staging[sizeof said], expanding[sizeof said];
	AUTO_WIRE struct wire_buffer stage = { 0 };
	AUTO_WIRE struct wire_buffer expand = { 0 };
	const struct wire_span parts[] = { BYTES(MOUNT_WITH("one") MOUNT_WITH("two")),
					   BYTES(MOUNT_WITH("six")), BYTES("") };

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(parts); i++) {
		wire_put_bytes(&stage, request_layouts[LEVEL_STAGE].capability, parts[i].data,
			       parts[i].size);
		wire_put_bytes(&expand, EXPAND_CAPABILITY, parts[i].data, parts[i].size);
	}
	redact_request((struct redaction){ said, memcpy(staging, said, sizeof said) }, LEVEL_STAGE,
		       wire_buffer_span(&stage));
	redact_expand((struct redaction){ said, memcpy(expanding, said, sizeof said) },
		      wire_buffer_span(&expand));
	assert_string_equal(staging, "-o ***,***,***, failed");
	assert_string_equal(expanding, staging);
}

static void test_decoding_takes_the_largest_message_but_not_countless_fields(void **state)
{
	const ProtobufCMessageDescriptor *type = &csi__v1__get_plugin_info_response__descriptor;
	AUTO_FREE char *value = calloc(1, 16 << 20);
	AUTO_WIRE struct wire_buffer answer = { 0 };
	struct plugin_facts facts = { 0 };

	(void)state;
	wire_put_entry(&answer, 3, BYTES("key"), WIRE_SPAN(value, 16 << 20));
	for (int i = 0; i < 50000; i++)
		wire_put_entry(&answer, 3, BYTES("key"), BYTES("value"));

	void *decoded = csi_unpack(type, wire_buffer_span(&answer), &e);
	assert_non_null(decoded);
	csi_free(decoded);

	for (int i = 0; i < 200000; i++)
		wire_append(&answer, "\x1a\x00", 2);

	struct wire_span whole = wire_buffer_span(&answer);
	assert_null(csi_unpack(type, whole, &e));
	assert_string_equal(e.msg, "it has too many fields for the limit of 32 MiB");
	assert_int_equal(facts_learn(&facts, ASK_NAME, &whole), -1);
	assert_false(facts_probe_is_ready(whole));
}

static void test_no_path_hides_behind_a_tag_that_is_too_large(void **state)
{
	struct wire_span message = BYTES("\x0a\x01v\x12\x02/a" TOO_LARGE_A_TAG "\x12\x02/b");

	(void)state;
	assert_int_equal(wire_find(message, TEARDOWN_PATH).size, 0);
	assert_null(request_new(LEVEL_PUBLISH, false, message, NULL, NULL, &e));
	assert_string_equal(e.msg, "the request cannot be decoded: it is malformed");
}

static void test_no_secret_hides_behind_such_a_tag_in_a_nested_message(void **state)
{
	const ProtobufCMessageDescriptor *type = &csi__v1__node_stage_volume_request__descriptor;
	const struct wire_span messages[] = {
		BYTES("\x2a\x0b" TOO_LARGE_A_TAG "\x12\x03one"),         /* in a secret's entry */
		BYTES("\x22\x0d" TOO_LARGE_A_TAG MOUNT_WITH("one")),     /* in the capability */
		BYTES("\x22\x0d\x12\x0b" TOO_LARGE_A_TAG "\x12\x03one"), /* in its mount */
	};

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(messages); i++) {
		assert_null(csi_unpack(type, messages[i], &e));
		assert_string_equal(e.msg, "it is malformed");
	}

	/* As an id, and in an unknown field, the same bytes are no tag. */
	void *decoded =
		csi_unpack(type, BYTES("\x0a\x06" TOO_LARGE_A_TAG "\x7a\x06" TOO_LARGE_A_TAG), &e);
	assert_non_null(decoded);
	csi_free(decoded);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_the_parts_of_a_nested_message_are_merged),
		cmocka_unit_test(test_flags_are_hidden_in_every_part_of_a_capability),
		cmocka_unit_test(test_decoding_takes_the_largest_message_but_not_countless_fields),
		cmocka_unit_test(test_no_path_hides_behind_a_tag_that_is_too_large),
		cmocka_unit_test(test_no_secret_hides_behind_such_a_tag_in_a_nested_message),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
