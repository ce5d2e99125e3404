#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "nsutil/text.h"
#include "proto/grpc/metadata.h"
#include "proto/grpc/status.h"

static void no_error_maps_to_success(void **unused)
{
	(void)unused;
	for (int kind = 0; kind <= ERR_KIND_COUNT; kind++)
		assert_int_not_equal(grpc_code_of_err(kind), GRPC_OK);
	assert_int_equal(grpc_code_of_err(ERR_NO_SPACE), GRPC_RESOURCE_EXHAUSTED);
	assert_int_equal(grpc_code_of_err(ERR_PENDING), GRPC_UNAVAILABLE);
	for (int code = 0; code <= GRPC_CODE_COUNT; code++)
		assert_non_null(grpc_code_name(code));
}

static void odd_codes_are_unknown(void **unused)
{
	static const char *const odd[] = { "", "17", "-0", " 0", "0x", "4294967296" };

	(void)unused;
	assert_int_equal(grpc_code_parse("0"), GRPC_OK);
	assert_int_equal(grpc_code_parse("16"), GRPC_UNAUTHENTICATED);
	for (size_t i = 0; i < ARRAY_SIZE(odd); i++)
		assert_int_equal(grpc_code_parse(odd[i]), GRPC_UNKNOWN);
}

static void status_text_is_cut_between_characters(void **unused)
{
	static const char text[] = " 100% \xf0\x9f\x92\xbe caf\xc3\xa9\n\xe2\x82\xac and more ";
	char out[128];

	(void)unused;
	for (size_t size = 1; size <= sizeof out; size++) {
		grpc_text_encode(out, size, text);
		size_t length = strlen(out);
		assert_true(length < size);
		assert_true(!length || (out[0] != ' ' && out[length - 1] != ' '));

		grpc_text_decode(out);
		length = strlen(out);
		assert_int_equal(strncmp(out, text, length), 0);
		assert_true(text_utf8_length(text + length, sizeof text - length) > 0);
	}
	assert_string_equal(out, text);
	grpc_text_encode(out, sizeof out, "a b%\n\xff");
	assert_string_equal(out, "a b%25%0A%FF");
}

static void bad_escapes_stay(void **unused)
{
	char text[] = "%zz %00 %c3%A9 %4";

	(void)unused;
	grpc_text_decode(text);
	assert_string_equal(text, "%zz %00 \xc3\xa9 %4");
}

static void timeouts_convert(void **unused)
{
	static const struct {
		const char *value;
		int64_t ms;
		const char *formatted;
	} sound[] = {
		{ "0n", 0, "0m" },
		{ "1n", 1, "1m" },
		{ "1001u", 2, "2m" },
		{ "15S", 15000, "15000m" },
		{ "2M", 120000, "120000m" },
		{ "100H", 360000000, "360000S" },
		{ "99999999H", 359999996400000, "99999999H" },
	};
	static const char *const malformed[] = { "", "S", "5", "5s", "5SS", "-5S", "123456789m" };
	char out[GRPC_TIMEOUT_SIZE];
	int64_t ms;

	(void)unused;
	for (size_t i = 0; i < ARRAY_SIZE(sound); i++) {
		assert_true(grpc_timeout_parse(sound[i].value, &ms));
		assert_int_equal(ms, sound[i].ms);
		grpc_timeout_format(out, ms);
		assert_string_equal(out, sound[i].formatted);
	}
	for (size_t i = 0; i < ARRAY_SIZE(malformed); i++)
		assert_false(grpc_timeout_parse(malformed[i], &ms));
	grpc_timeout_format(out, INT64_MAX);
	assert_string_equal(out, "99999999H");
}

static void metadata_keeps_order_and_duplicates(void **unused)
{
	struct grpc_metadata first = { 0 }, copy = { 0 };
	struct grpc_header header = { 0 };

	(void)unused;
	grpc_metadata_add(&first, "a", "");
	grpc_metadata_add(&first, "gone", "1");
	grpc_metadata_add(&first, "a", "gone");
	grpc_metadata_add(&first, "gone", "2");
	assert_int_equal(grpc_metadata_copy(&copy, &first), 0);
	grpc_metadata_free(&first);
	assert_string_equal(grpc_metadata_get(&copy, "gone"), "1");

	grpc_metadata_remove(&copy, "gone");
	assert_int_equal(copy.count, 2);
	assert_true(grpc_metadata_next(&copy, &header));
	assert_string_equal(header.value, "");
	assert_true(grpc_metadata_next(&copy, &header));
	assert_string_equal(header.value, "gone");
	assert_false(grpc_metadata_next(&copy, &header));
	grpc_metadata_free(&copy);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(no_error_maps_to_success),
		cmocka_unit_test(odd_codes_are_unknown),
		cmocka_unit_test(status_text_is_cut_between_characters),
		cmocka_unit_test(bad_escapes_stay),
		cmocka_unit_test(timeouts_convert),
		cmocka_unit_test(metadata_keeps_order_and_duplicates),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
