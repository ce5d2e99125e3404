/* ledger.h: an owner for tests of the checkpoint store. Each key has a version that only grows. */
#pragma once

#include <sys/stat.h>

#include "selftests/unit/support.h"
#include "supervisor/checkpoint/store.h"

enum {
	LEDGER_KEYS = 1024,
	LEDGER_MAX_PADDING = 8192
};

struct ledger {
	struct store *store;
	struct store_report report;
	size_t padding; /* added to each record */
	size_t emitted;
	uint32_t versions[LEDGER_KEYS]; /* 0: not live */
};

struct ledger_record {
	uint32_t key, version;
	unsigned char padding[LEDGER_MAX_PADDING];
};

static inline size_t ledger_encode(const struct ledger *ledger, uint32_t key, uint32_t version,
				   struct ledger_record *record)
{
	record->key = key;
	record->version = version;
	for (size_t i = 0; i < ledger->padding; i++)
		record->padding[i] = 0xf7 + i;
	return offsetof(struct ledger_record, padding) + ledger->padding;
}

static inline int ledger_take(void *owner, const void *bytes, size_t size, struct err *e)
{
	struct ledger *ledger = owner;
	uint32_t words[2] = { LEDGER_KEYS };

	if (size >= sizeof words)
		memcpy(words, bytes, sizeof words);
	if (words[0] >= LEDGER_KEYS)
		return err_set(e, ERR_INTERNAL, 0, "a record that nobody wrote");
	ledger->versions[words[0]] = words[1];
	return 0;
}

static inline int ledger_snapshot(void *owner, struct store_snapshot *snapshot, struct err *e)
{
	struct ledger *ledger = owner;
	struct ledger_record record;

	for (uint32_t key = 0; key < LEDGER_KEYS; key++) {
		if (!ledger->versions[key])
			continue;
		ledger->emitted++;
		if (store_emit(snapshot, &record,
			       ledger_encode(ledger, key, ledger->versions[key], &record), e) < 0)
			return -1;
	}
	return 0;
}

static inline int ledger_open(struct ledger *ledger, const char *dir, size_t padding, struct err *e)
{
	*ledger = (struct ledger){ .padding = padding };
	ledger->store = store_open(dir, ledger_snapshot, ledger, e);
	if (ledger->store && store_load(ledger->store, ledger_take, &ledger->report, e) == 0)
		return 0;
	store_close(ledger->store);
	ledger->store = NULL;
	return -1;
}

static inline int ledger_read(struct ledger *ledger, const char *dir, struct err *e)
{
	*ledger = (struct ledger){ 0 };
	return store_read(dir, ledger_take, ledger, &ledger->report, e);
}

static inline int ledger_set(struct ledger *ledger, uint32_t key, uint32_t version, unsigned flags,
			     struct err *e)
{
	struct ledger_record record;
	size_t size = ledger_encode(ledger, key, version, &record);

	if (store_append(ledger->store, &record, size, flags, e) < 0)
		return -1;
	ledger->versions[key] = version;
	return 0;
}

/* The file holds exactly what the ledger does, and no flaw. */
static inline void assert_stored(const struct ledger *ledger, const char *dir)
{
	struct ledger stored;
	struct err e;

	assert_ok(ledger_read(&stored, dir, &e));
	assert_false(stored.report.damaged);
	assert_int_equal(stored.report.torn_bytes, 0);
	assert_memory_equal(stored.versions, ledger->versions, sizeof stored.versions);
}

static inline size_t size_of(const char *path)
{
	struct stat status;

	assert_int_equal(stat(path, &status), 0);
	return status.st_size;
}
