/* volume_table.h: an owner for tests of the checkpoint store. Each key has a version that only
 * grows. */
#pragma once

#include <sys/stat.h>

#include "selftests/unit/support.h"
#include "supervisor/state/checkpoint/writer.h"

enum {
	VOLUME_TABLE_KEYS = 1024,
	VOLUME_TABLE_PATIENCE_MS = 60000,
	VOLUME_TABLE_MAX_PADDING = 8192
};

struct volume_table {
	struct writer *writer;
	struct event_base *base;
	struct store_report report;
	size_t padding; /* added to each record */
	size_t emitted;
	uint32_t versions[VOLUME_TABLE_KEYS]; /* 0: not live */
};

struct volume_table_record {
	uint32_t key, version;
	unsigned char padding[VOLUME_TABLE_MAX_PADDING];
};

static inline size_t volume_table_encode(const struct volume_table *volumes, uint32_t key,
					 uint32_t version, struct volume_table_record *record)
{
	record->key = key;
	record->version = version;
	for (size_t i = 0; i < volumes->padding; i++)
		record->padding[i] = 0xf7 + i;
	return offsetof(struct volume_table_record, padding) + volumes->padding;
}

static inline int volume_table_take(void *owner, const void *bytes, size_t size, struct err *e)
{
	struct volume_table *volumes = owner;
	uint32_t words[2] = { VOLUME_TABLE_KEYS };

	if (size >= sizeof words)
		memcpy(words, bytes, sizeof words);
	if (words[0] >= VOLUME_TABLE_KEYS)
		return err_set(e, ERR_INTERNAL, 0, "a record that nobody wrote");
	volumes->versions[words[0]] = words[1];
	return 0;
}

static inline int volume_table_snapshot(void *owner, struct wire_buffer *snapshot, struct err *e)
{
	struct volume_table *volumes = owner;
	struct volume_table_record record;

	for (uint32_t key = 0; key < VOLUME_TABLE_KEYS; key++) {
		if (!volumes->versions[key])
			continue;
		volumes->emitted++;
		if (store_emit(snapshot, &record,
			       volume_table_encode(volumes, key, volumes->versions[key], &record),
			       e) < 0)
			return -1;
	}
	return 0;
}

static inline int volume_table_open_with(struct volume_table *volumes, const char *dir,
					 size_t padding, store_record_fn *take, struct err *e)
{
	struct store *store = store_open(dir, e);

	*volumes = (struct volume_table){ .padding = padding };
	if (!store || store_load(store, take, volumes, &volumes->report, e) < 0) {
		store_close(store);
		return -1;
	}
	volumes->base = event_base_new();
	volumes->writer =
		writer_new(&(struct writer_parts){ volumes->base, store, volume_table_snapshot,
						   volumes, VOLUME_TABLE_PATIENCE_MS },
			   e);
	return volumes->writer ? 0 : -1;
}

static inline int volume_table_open(struct volume_table *volumes, const char *dir, size_t padding,
				    struct err *e)
{
	return volume_table_open_with(volumes, dir, padding, volume_table_take, e);
}

static inline void volume_table_close(struct volume_table *volumes)
{
	writer_free(volumes->writer);
	event_base_free(volumes->base);
}

static inline int volume_table_read(struct volume_table *volumes, const char *dir, struct err *e)
{
	*volumes = (struct volume_table){ 0 };
	return store_read(dir, volume_table_take, volumes, &volumes->report, e);
}

static inline void volume_table_ignore(void *arg)
{
	(void)arg;
}

static inline int volume_table_queue(struct volume_table *volumes, uint32_t key, uint32_t version,
				     unsigned flags, struct err *e)
{
	struct volume_table_record record;
	size_t size = volume_table_encode(volumes, key, version, &record);

	volumes->versions[key] = version;
	return writer_append(volumes->writer, &record, size, flags, e);
}

/* Waits for the record, and takes the change back if it fails. */
static inline int volume_table_set(struct volume_table *volumes, uint32_t key, uint32_t version,
				   unsigned flags, struct err *e)
{
	struct writer_wait wait = { .settled = volume_table_ignore };
	uint32_t before = volumes->versions[key];

	writer_collect(volumes->writer, &wait);
	assert_int_equal(volume_table_queue(volumes, key, version, flags, e), 0);
	writer_collect(volumes->writer, NULL);
	writer_flush(volumes->writer, STORE_LAZY);
	assert_int_equal(wait.pending, 0);
	if (!wait.lost)
		return 0;
	volumes->versions[key] = before;
	*e = *writer_last_problem(volumes->writer);
	return -1;
}

/* The file holds exactly what the volume table does, and no flaw. */
static inline void assert_stored(const struct volume_table *volumes, const char *dir)
{
	struct volume_table stored;
	struct err e;

	assert_ok(volume_table_read(&stored, dir, &e));
	assert_false(stored.report.damaged);
	assert_int_equal(stored.report.torn_bytes, 0);
	assert_memory_equal(stored.versions, volumes->versions, sizeof stored.versions);
}

static inline size_t size_of(const char *path)
{
	struct stat status;

	assert_int_equal(stat(path, &status), 0);
	return status.st_size;
}
