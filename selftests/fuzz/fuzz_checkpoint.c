/* The file `checkpoint`, in pieces that each begin with a kind and two bytes of length. No fuzzer
 * guesses a checksum, so most kinds have the piece framed. */
#include <fcntl.h>
#include <unistd.h>

#include "nsutil/hash.h"
#include "nsutil/path.h"
#include "selftests/fuzz/harness.h"
#include "supervisor/api/report.h"
#include "supervisor/cli/show.h"
#include "supervisor/state/checkpoint/checkpoint.h"
#include "supervisor/state/checkpoint/records.h"
#include "supervisor/state/checkpoint/store_format.h"

enum piece {
	HEADER,
	RECORD,
	TORN_RECORD, /* its frame lacks the end */
	AS_IT_IS,
	PIECE_KINDS
};

static struct mount_table *mounts;

void fuzz_start(void)
{
	static const char table[] = "1 0 8:1 / / rw - ext4 /dev/sda rw\n"
				    "2 1 7:0 / /s/v rw - ext4 /dev/loop0 rw\n"
				    "3 1 7:0 / /t/v ro - ext4 /dev/loop0 rw\n"
				    "4 3 7:0 / /t/v ro - ext4 /dev/loop0 rw\n";
	struct err e;

	put_tree((const char *[]){ "state/", NULL });
	put_file("mountinfo", WIRE_SPAN(table, strlen(table)));

	AUTO_FD int fd = open("mountinfo", O_RDONLY | O_CLOEXEC);
	require_ok(mounts = mount_table_parse(fd, &e));
}

/* Each whole record also goes to `records`, as a field. */
static void assemble(struct wire_buffer *file, struct wire_buffer *records, struct wire_span input)
{
	while (input.size > 0) {
		enum piece kind = take_number(&input, 1) % PIECE_KINDS;
		struct wire_span piece = take_bytes(&input, take_number(&input, 2));
		AUTO_FREE uint8_t *frame = malloc(STORE_HEADER_SIZE + STORE_FRAME_ROOM(piece.size));

		require(frame);
		if (kind == HEADER) {
			store_format_header(frame);
			wire_append(file, frame, STORE_HEADER_SIZE);
		} else if (kind == AS_IT_IS) {
			wire_append(file, piece.data, piece.size);
		} else {
			size_t size = store_format_frame(frame, piece.data, piece.size);

			wire_append(file, frame, kind == RECORD ? size : size - 1 - piece.size / 2);
		}
		if (kind == RECORD)
			wire_put_bytes(records, 1, piece.data, piece.size);
	}
}

static int tick_off(void *owner, const void *record, size_t size, struct err *e)
{
	(void)e;
	struct wire_span *awaited = owner, rest = *awaited;
	struct wire_field field;

	if (wire_next(&rest, &field) > 0 && same_bytes(field.value, WIRE_SPAN(record, size)))
		*awaited = rest;
	return 0;
}

/* No damage around a record loses it. False for a file of another version. */
static bool check_salvage(struct wire_span records)
{
	struct store_report report;
	struct err e;

	if (store_read("state", tick_off, &records, &report, &e) < 0) {
		require_ok(strstr(e.msg, "format version"));
		return false;
	}
	require(records.size == 0);
	return true;
}

/* The same for any order of its fields, and so of a volume's paths. Empties the record. */
static uint64_t digest_record(struct wire_buffer *record)
{
	struct wire_span rest = wire_buffer_span(record);
	struct wire_field outer, field;
	uint64_t sum = 0;

	require(wire_next(&rest, &outer) > 0);
	while (wire_next(&outer.value, &field) > 0)
		sum += hash_bytes(HASH_START, field.raw.data, field.raw.size);
	wire_buffer_free(record);
	return hash_bytes(HASH_START, &sum, sizeof sum);
}

static uint64_t digest(const struct volume_table *volumes)
{
	struct wire_buffer record = { 0 };
	const struct volume *volume;
	const struct made_dir *dir;
	const struct owned_mount *owned_mount;

	record_encode_node(&record, volumes);

	uint64_t sum = digest_record(&record);
	LIST_FOREACH(dir, &volumes->dirs, entry) {
		record_encode_dir(&record, dir, false);
		sum += digest_record(&record);
	}
	LIST_FOREACH(owned_mount, &volumes->owned_mounts, entry) {
		record_encode_owned_mount(&record, owned_mount, false);
		sum += digest_record(&record);
	}
	TAILQ_FOREACH(volume, &volumes->list, entry) {
		if (!volume_is_known(volume))
			continue;
		record_encode_volume(&record, volume);
		sum += digest_record(&record);
	}
	return sum;
}

static void require_clean(const char *path)
{
	char clean[PATH_MAX];
	struct err e;

	require_ok(path_clean(clean, path, strlen(path), &e) == 0);
	require(strcmp(clean, path) == 0 && path[1]);
}

/* These paths are unmounted and removed as root. */
static void check_paths(const struct volume_table *volumes)
{
	const struct volume *volume;
	const struct made_dir *dir;
	const struct owned_mount *owned_mount;
	const struct volume_path *vpath;

	LIST_FOREACH(dir, &volumes->dirs, entry)
		require_clean(dir->path);
	LIST_FOREACH(owned_mount, &volumes->owned_mounts, entry)
		require_clean(owned_mount->point);
	TAILQ_FOREACH(volume, &volumes->list, entry) {
		require(volume_label(volume));
		TAILQ_FOREACH(vpath, &volume->paths, entry) {
			require(vpath_find(volumes, vpath->path) == vpath);
			require_clean(vpath->path);
			require_clean(vpath->record.staging_path ?: vpath->path);
			require_clean(vpath->record.healed_target ?: vpath->path);
		}
	}
}

static void check_status(const struct node *node)
{
	bool healthy = true;
	json_auto_t *volumes = report_volumes(node, mounts, &healthy);

	require(volumes);
	capture_begin();
	show_volumes(volumes);

	AUTO_FREE char *text = capture_end();
	require_printable(text);
}

static void require_sound(uint64_t expected)
{
	struct store_report report;
	struct volume_table volumes;
	struct err e;

	volume_table_init(&volumes);
	require_ok(store_read("state", record_apply, &volumes, &report, &e) == 0);
	require(!report.damaged && !report.torn_bytes && digest(&volumes) == expected);
	volume_table_clear(&volumes);
}

/* Loads the file as a supervisor does, which repairs it. */
static void serve(uint64_t expected)
{
	struct event_base *base = event_base_new();
	struct volume_table volumes;
	struct err e;

	volume_table_init(&volumes);
	require_ok(checkpoint_open(&volumes, "state", base, INT_MAX, &e) == 0);
	require(digest(&volumes) == expected);
	require_sound(expected);
	writer_rewrite(volumes.writer);
	require(writer_flush(volumes.writer, 0));
	require_sound(expected);
	writer_free(volumes.writer);
	event_base_free(base);
	volume_table_clear(&volumes);
}

static void require_kept_aside(struct wire_span original)
{
	struct err e;
	size_t size;
	AUTO_FREE char *kept =
		file_read(AT_FDCWD, "state/checkpoint.damaged.1", INT_MAX, &size, &e);

	require_ok(kept);
	require(same_bytes(WIRE_SPAN(kept, size), original));
	require(unlink("state/checkpoint.damaged.1") == 0);
}

void fuzz_one(struct wire_span input)
{
	AUTO_WIRE struct wire_buffer file = { 0 };
	AUTO_WIRE struct wire_buffer records = { 0 };
	struct node node = { .ns = MNTNS_CLOSED };
	struct err e;

	assemble(&file, &records, input);
	put_file("state/checkpoint", wire_buffer_span(&file));
	if (!check_salvage(wire_buffer_span(&records)))
		return;

	volume_table_init(&node.volumes);
	require_ok(checkpoint_read(&node.volumes, "state", &e) == 0);
	check_paths(&node.volumes);
	check_status(&node);

	uint64_t expected = digest(&node.volumes);
	serve(expected);
	if (node.volumes.damaged)
		require_kept_aside(wire_buffer_span(&file));
	volume_table_clear(&node.volumes);
}
