#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "nsutil/util.h"
#include "proto/csi.h"
#include "proto/wire.h"

#define BYTES(literal) WIRE_SPAN(literal, sizeof(literal) - 1)

/* Field 1 as a varint longer than it need be, 1000 as fixed32, and 3 as fixed64. */
#define ODD_FIELDS                                                                                 \
	"\x08\x81\x80\x00"                                                                         \
	"\xc5\x3e"                                                                                 \
	"1234"                                                                                     \
	"\x19"                                                                                     \
	"12345678"
#define ENTRY_K "\x22\x06\x0a\x01k\x12\x01v"
#define ENTRY_X "\x22\x06\x12\x01v\x0a\x01x"

static void assert_holds(const struct wire_buffer *buffer, struct wire_span expected)
{
	assert_int_equal(buffer->size, expected.size);
	assert_memory_equal(buffer->data, expected.data, expected.size);
}

static void malformed_fields_are_refused(void **unused)
{
	const struct wire_span cases[] = {
		BYTES("\x00\x00"),
		BYTES("\x08"),
		BYTES("\x08\x80"),
		BYTES("\x0a\x02x"),
		BYTES("\x0b"),
		BYTES("\x0e"),
		BYTES("\x0dxyz"),
		BYTES("\x80\x80\x80\x80\x10\x00"),
		BYTES("\x08\xff\xff\xff\xff\xff\xff\xff\xff\xff\x02"),
		BYTES("\x0a\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01x"),
	};

	(void)unused;
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		AUTO_WIRE struct wire_buffer out = { 0 };

		assert_int_equal(wire_drop_field(&out, cases[i], 0), -1);
	}
}

static void varints_read_back(void **unused)
{
	(void)unused;
	for (unsigned shift = 0; shift < 64; shift++) {
		AUTO_WIRE struct wire_buffer out = { 0 };
		struct wire_field field;

		wire_put_varint(&out, (1 << 29) - 1, UINT64_MAX >> shift);
		struct wire_span rest = wire_buffer_span(&out);
		assert_int_equal(wire_next(&rest, &field), 1);
		assert_int_equal(field.number, (1 << 29) - 1);
		assert_int_equal(field.varint, UINT64_MAX >> shift);
		assert_int_equal(wire_next(&rest, &field), 0);
	}
}

static bool is_x(struct wire_span key, struct wire_span value, void *unused)
{
	(void)unused;
	assert_memory_equal(value.data, "v", 1);
	return key.size == 1 && key.data[0] == 'x';
}

static int drop_x(struct wire_buffer *out, struct wire_span message, void *unused)
{
	return wire_drop_entries(out, message, 4, is_x, unused);
}

static void edits_keep_every_other_byte(void **unused)
{
	AUTO_WIRE struct wire_buffer fields = { 0 };
	AUTO_WIRE struct wire_buffer nested = { 0 };

	assert_int_equal(wire_drop_field(&fields, BYTES(ENTRY_K ODD_FIELDS ENTRY_X), 4), 0);
	assert_holds(&fields, BYTES(ODD_FIELDS));

	assert_int_equal(wire_rewrite(&nested, BYTES(ODD_FIELDS "\x0a\x10" ENTRY_X ENTRY_K ENTRY_X),
				      1, drop_x, unused),
			 0);
	assert_holds(&nested, BYTES(ODD_FIELDS "\x0a\x08" ENTRY_K ENTRY_X));
	assert_int_equal(wire_rewrite(&nested, BYTES("\x0a\x03\x22\x01\x0a"), 1, drop_x, unused),
			 -1);
}

static void generated_code_reads_what_is_put(void **unused)
{
	Csi__V1__NodeStageVolumeRequest sent = CSI__V1__NODE_STAGE_VOLUME_REQUEST__INIT;
	AUTO_WIRE struct wire_buffer out = { 0 };

	(void)unused;
	sent.volume_id = csi_bytes("volume");
	wire_append_message(&out, &sent.base);
	wire_put_bytes(&out, 3, "/a\0/b", 5);
	wire_put_entry(&out, 6, BYTES("key"), BYTES("first"));
	wire_put_entry(&out, 6, BYTES("key"), BYTES("last"));
	wire_put_entry(&out, 6, BYTES("key\0"), BYTES("other"));

	struct err e;
	Csi__V1__NodeStageVolumeRequest *got =
		csi_unpack(sent.base.descriptor, wire_buffer_span(&out), &e);
	assert_true(csi_bytes_equal(got->volume_id, "volume"));
	assert_false(csi_bytes_equal(got->staging_target_path, "/a"));
	assert_int_equal(got->staging_target_path.len, 5);
	assert_true(csi_bytes_equal(*csi_map_get(got->volume_context, got->n_volume_context, "key"),
				    "last"));
	assert_null(csi_map_get(got->volume_context, got->n_volume_context, "ke"));
	csi_free(got);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(malformed_fields_are_refused),
		cmocka_unit_test(varints_read_back),
		cmocka_unit_test(edits_keep_every_other_byte),
		cmocka_unit_test(generated_code_reads_what_is_put),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
