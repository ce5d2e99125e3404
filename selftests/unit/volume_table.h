/* volume_table.h: an owner for tests of the checkpoint store. Each key has a version that only
 * grows. */
#pragma once

#include <sys/stat.h>

#include "selftests/unit/support.h"
#include "supervisor/state/checkpoint/store.h"

enum {
	VOLUME_TABLE_KEYS = 1024,
	VOLUME_TABLE_MAX_PADDING = 8192
};

struct volume_table {
	struct store *store;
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

static inline int volume_table_snapshot(void *owner, struct store_snapshot *snapshot, struct err *e)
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

static inline int volume_table_open(struct volume_table *volumes, const char *dir, size_t padding,
				    struct err *e)
{
	*volumes = (struct volume_table){ .padding = padding };
	volumes->store = store_open(dir, volume_table_snapshot, volumes, e);
	if (volumes->store &&
	    store_load(volumes->store, volume_table_take, &volumes->report, e) == 0)
		return 0;
	store_close(volumes->store);
	volumes->store = NULL;
	return -1;
}

static inline int volume_table_read(struct volume_table *volumes, const char *dir, struct err *e)
{
	*volumes = (struct volume_table){ 0 };
	return store_read(dir, volume_table_take, volumes, &volumes->report, e);
}

static inline int volume_table_set(struct volume_table *volumes, uint32_t key, uint32_t version,
				   unsigned flags, struct err *e)
{
	struct volume_table_record record;
	size_t size = volume_table_encode(volumes, key, version, &record);

	if (store_append(volumes->store, &record, size, flags, e) < 0)
		return -1;
	volumes->versions[key] = version;
	return 0;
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
