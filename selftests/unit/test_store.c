/* The checkpoint file as bytes: cuts, flips, versions; and compaction and the lock. */
#include <signal.h>
#include <sys/wait.h>
#include <zlib.h>

#include "selftests/unit/volume_table.h"
#include "supervisor/state/checkpoint/store_format.h"

#define FILE_PATH "state/checkpoint"

enum {
	RECORDS = 5,
	PADDING = 12
};

static struct err e;
static struct volume_table volumes;
static char *version_1;
static size_t version_1_size;

/* Record k has key k, and lies from ends[k] to ends[k + 1]. */
static char *make_sample(size_t ends[RECORDS + 1])
{
	assert_ok(volume_table_open(&volumes, "state", PADDING, &e));
	ends[0] = size_of(FILE_PATH);
	for (unsigned key = 0; key < RECORDS; key++) {
		assert_ok(volume_table_set(&volumes, key, 100 + key, STORE_NEW_WORK, &e));
		ends[key + 1] = size_of(FILE_PATH);
	}
	volume_table_close(&volumes);
	return get_file(FILE_PATH, NULL);
}

/* Loads these bytes, and checks what must hold whatever is wrong with them. */
static void load_bytes(const void *data, size_t size)
{
	struct volume_table reader;

	put_file(FILE_PATH, data, size);
	assert_ok(volume_table_read(&reader, "state", &e));
	assert_file_holds(FILE_PATH, data, size);
	assert_ok(volume_table_open(&volumes, "state", PADDING, &e));
	assert_memory_equal(reader.versions, volumes.versions, sizeof reader.versions);
	assert_int_equal(reader.report.damaged, volumes.report.damaged);
	assert_string_equal(volumes.report.kept_as,
			    volumes.report.damaged ? "checkpoint.damaged.1" : "");
	assert_ok(volume_table_set(&volumes, 99, 1, STORE_NEW_WORK, &e));
	assert_stored(&volumes, "state");
	volume_table_close(&volumes);
	if (volumes.report.damaged) {
		assert_file_holds("state/checkpoint.damaged.1", data, size);
		unlink("state/checkpoint.damaged.1");
	}
}

static void test_cut_at_every_byte(void **state)
{
	size_t ends[RECORDS + 1];
	AUTO_FREE char *sample = make_sample(ends);

	(void)state;
	for (size_t size = 0; size <= ends[RECORDS]; size++)
		for (size_t zeros = 0; zeros <= 40; zeros += 40) {
			AUTO_FREE char *cut = calloc(1, size + zeros + 1);

			load_bytes(memcpy(cut, sample, size), size + zeros);
			assert_int_equal(volumes.report.damaged, size < ends[0]);
			for (unsigned key = 0; key < RECORDS; key++)
				assert_int_equal(volumes.versions[key],
						 ends[key + 1] <= size ? 100 + key : 0);
			if (size >= ends[0])
				assert_int_equal(volumes.report.torn_bytes,
						 size + zeros - ends[volumes.report.records]);
		}
}

static void test_flip_every_bit(void **state)
{
	size_t ends[RECORDS + 1];
	AUTO_FREE char *sample = make_sample(ends);

	(void)state;
	for (size_t at = 0; at < ends[RECORDS]; at++)
		for (int bit = 0; bit < 8; bit++) {
			sample[at] ^= 1 << bit;
			load_bytes(sample, ends[RECORDS]);
			sample[at] ^= 1 << bit;
			assert_true(volumes.report.damaged);
			for (unsigned key = 0; key < RECORDS; key++)
				assert_int_equal(volumes.versions[key],
						 at >= ends[key] && at < ends[key + 1] ? 0
										       : 100 + key);
		}
}

static void test_a_record_never_passes_for_a_frame(void **state)
{
	const uint32_t forged[2] = { 7, 666 };
	unsigned char outer[64] = { 1, 0, 0, 0, 1 }, file[256];
	size_t outer_size = 8 + store_format_frame(outer + 8, forged, sizeof forged);
	size_t size =
		STORE_HEADER_SIZE + store_format_frame(file + STORE_HEADER_SIZE, outer, outer_size);

	(void)state;
	store_format_header(file);
	mkdir("state", 0700);
	for (size_t at = 0; at < size; at++) {
		unsigned char original = file[at];

		for (int value = 0; value < 256; value++) {
			file[at] = value;
			put_file(FILE_PATH, file, size);
			assert_ok(volume_table_read(&volumes, "state", &e));
			assert_int_equal(volumes.versions[7], 0);
		}
		file[at] = original;
		load_bytes(file, at);
		assert_int_equal(volumes.report.records, 0);
	}
}

static int refuse_key_2(void *owner, const void *record, size_t size, struct err *error)
{
	return *(const char *)record == 2 ? STORE_BAD_RECORD
					  : volume_table_take(owner, record, size, error);
}

static void test_each_damaged_file_is_kept(void **state)
{
	size_t ends[RECORDS + 1];
	AUTO_FREE char *sample = make_sample(ends);

	(void)state;
	put_file("state/checkpoint.damaged.1", "older", 5);
	assert_ok(volume_table_open_with(&volumes, "state", 0, refuse_key_2, &e));
	volume_table_close(&volumes);
	assert_int_equal(volumes.report.records, RECORDS - 1);
	assert_int_equal(volumes.report.damaged_bytes, ends[3] - ends[2]);
	assert_string_equal(volumes.report.kept_as, "checkpoint.damaged.2");
	assert_file_holds("state/checkpoint.damaged.1", "older", 5);
	assert_file_holds("state/checkpoint.damaged.2", sample, ends[RECORDS]);
}

static int print_record(void *owner, const void *record, size_t size, struct err *error)
{
	(void)error;
	fwrite(record, 1, size, owner);
	fputc('|', owner);
	return 0;
}

static void test_version_1_is_read_and_written(void **state)
{
	static const char expected[] = "first||\0\xf8\xf9\xfa\xfb\xfc\xfd\xfe\xff|";
	unsigned char written[128];
	char seen[64] = "";
	FILE *out = fmemopen(seen, sizeof seen, "w");
	struct store_report report;
	size_t size = STORE_HEADER_SIZE;

	(void)state;
	put_file("checkpoint", version_1, version_1_size);
	assert_ok(store_read(".", print_record, out, &report, &e));
	fclose(out);
	assert_memory_equal(seen, expected, sizeof expected);

	store_format_header(written);
	size += store_format_frame(written + size, "first", 5);
	size += store_format_frame(written + size, NULL, 0);
	size += store_format_frame(written + size, expected + 7, 9);
	assert_file_holds("checkpoint", written, size);
}

static void test_newer_format_is_refused_untouched(void **state)
{
	unsigned char file[40] = "NSSUPCKP\2\0\0\0....something new";
	uint32_t crc = htole32(crc32(0, file, 12));

	(void)state;
	memcpy(file + 12, &crc, sizeof crc);
	put_file("checkpoint", file, sizeof file);
	assert_int_equal(volume_table_read(&volumes, ".", &e), -1);
	assert_int_equal(volume_table_open(&volumes, ".", 0, &e), -1);
	assert_int_equal(e.kind, ERR_STATE);
	assert_contains(e.msg, "'./checkpoint': it has format version 2");
	assert_file_holds("checkpoint", file, sizeof file);
	assert_int_equal(access("checkpoint.damaged.1", F_OK), -1);
}

static void test_files_are_private_and_links_are_not_followed(void **state)
{
	struct stat status;

	(void)state;
	assert_ok(volume_table_read(&volumes, "a/b/", &e));
	assert_false(volumes.report.found);
	assert_int_equal(store_is_locked("a/b/", &e), 0);
	assert_int_equal(access("a", F_OK), -1);

	put_file("victim", "keep", 4);
	assert_ok(volume_table_open(&volumes, "a/b/", 0, &e));
	assert_ok(symlink("../../victim", "a/b/checkpoint.new"));
	writer_rewrite(volumes.writer);
	assert_true(writer_flush(volumes.writer, 0));
	volume_table_close(&volumes);
	assert_true(stat("a/b", &status) == 0 && status.st_mode == (S_IFDIR | 0700));
	assert_true(lstat("a/b/checkpoint", &status) == 0 && status.st_mode == (S_IFREG | 0600));

	assert_ok(unlink("a/b/checkpoint") | symlink("../../victim", "a/b/checkpoint"));
	assert_int_equal(volume_table_open(&volumes, "a/b", 0, &e), -1);
	assert_contains(e.msg, "symbolic link");
	assert_ok(unlink("a/b/checkpoint") | mkfifo("a/b/checkpoint", 0600));
	assert_int_equal(volume_table_read(&volumes, "a/b", &e), -1);
	assert_contains(e.msg, "not a regular file");
	assert_ok(unlink("a/b/lock") | symlink("../../victim", "a/b/lock"));
	assert_int_equal(volume_table_open(&volumes, "a/b", 0, &e), -1);
	assert_file_holds("victim", "keep", 4);
}

static void test_compaction_costs_a_constant_per_append(void **state)
{
	const unsigned appends = 20000;

	(void)state;
	for (unsigned keys = 10; keys <= 1000; keys *= 10) {
		assert_ok(volume_table_open(&volumes, "state", 100, &e));
		for (unsigned n = 1; n <= appends; n++)
			assert_ok(volume_table_set(&volumes, n % keys, n, STORE_LAZY, &e));
		assert_in_range(volumes.emitted, 1, appends);
		assert_in_range(size_of(FILE_PATH), 0, 2 * keys * 140 + 66000);
		assert_stored(&volumes, "state");
		volume_table_close(&volumes);
	}
}

static void test_restarts_do_not_put_off_compaction(void **state)
{
	(void)state;
	for (unsigned n = 1; n <= 100; n++) {
		assert_ok(volume_table_open(&volumes, "state", 4000, &e));
		assert_ok(volume_table_set(&volumes, 0, n, STORE_NEW_WORK, &e));
		volume_table_close(&volumes);
	}
	assert_in_range(size_of(FILE_PATH), 0, 70000);
}

static void test_record_size_limit(void **state)
{
	AUTO_FREE char *record = calloc(1, STORE_MAX_RECORD + 1);

	(void)state;
	assert_ok(volume_table_open(&volumes, "state", 0, &e));
	assert_int_equal(writer_append(volumes.writer, record, STORE_MAX_RECORD + 1, 0, &e), -1);
	assert_int_equal(e.kind, ERR_INVALID);
	assert_ok(writer_append(volumes.writer, record, STORE_MAX_RECORD, STORE_TEARDOWN, &e));
	assert_true(writer_flush(volumes.writer, 0));
	volume_table_close(&volumes);
	assert_ok(volume_table_read(&volumes, "state", &e));
	assert_int_equal(volumes.report.records, 1);
}

static void test_reader_beside_a_writer(void **state)
{
	struct volume_table reader = { 0 };
	int status = 0;

	(void)state;
	pid_t writer = fork();
	if (writer == 0) {
		int result = volume_table_open(&volumes, "state", 3000, &e);

		for (unsigned n = 1; n <= 5000 && result == 0; n++)
			result = volume_table_set(&volumes, 0, n, STORE_NEW_WORK, &e);
		_exit(result != 0);
	}
	for (bool done = false; !done;) {
		uint32_t before = reader.versions[0];

		done = waitpid(writer, &status, WNOHANG) != 0;
		assert_ok(volume_table_read(&reader, "state", &e));
		assert_false(reader.report.damaged);
		assert_true(reader.versions[0] >= before);
	}
	assert_int_equal(status, 0);
	assert_int_equal(reader.versions[0], 5000);
}

static void test_lock_ends_with_its_holder_not_its_children(void **state)
{
	int ready[2], linger[2];
	char byte = 0, holder_text[32];

	(void)state;
	assert_ok(pipe(ready) | pipe(linger));
	pid_t holder = fork();
	if (holder == 0) {
		close(linger[1]);
		/* Neither asking nor a second try may drop the lock. */
		byte = volume_table_open(&volumes, "state", 0, &e) == 0 &&
		       store_is_locked("state", &e) == 1 && !store_open("state", &e);
		if (fork() == 0)
			fd_write_all(ready[1], &byte, 1);
		_exit(read(linger[0], &byte, 1));
	}
	assert_true(read(ready[0], &byte, 1) == 1 && byte);
	assert_int_equal(store_is_locked("state", &e), 1);
	assert_null(store_open("state", &e));
	assert_int_equal(e.kind, ERR_CONFLICT);
	snprintf(holder_text, sizeof holder_text, "(pid %d)", holder);
	assert_contains(e.msg, holder_text);

	assert_ok(kill(holder, SIGKILL) | waitpid(holder, NULL, 0));
	assert_int_equal(store_is_locked("state", &e), 0);
	assert_ok(volume_table_open(&volumes, "state", 0, &e));
	volume_table_close(&volumes);
	assert_int_equal(store_is_locked("state", &e), 0);
	close(linger[1]);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		scratch_test(test_cut_at_every_byte),
		scratch_test(test_flip_every_bit),
		scratch_test(test_a_record_never_passes_for_a_frame),
		scratch_test(test_each_damaged_file_is_kept),
		scratch_test(test_version_1_is_read_and_written),
		scratch_test(test_newer_format_is_refused_untouched),
		scratch_test(test_files_are_private_and_links_are_not_followed),
		scratch_test(test_compaction_costs_a_constant_per_append),
		scratch_test(test_restarts_do_not_put_off_compaction),
		scratch_test(test_record_size_limit),
		scratch_test(test_reader_beside_a_writer),
		scratch_test(test_lock_ends_with_its_holder_not_its_children),
	};

	version_1 = get_file("selftests/unit/data/store-v1", &version_1_size);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
