/* keeper_record.h: what nssup knows of a target's keeper (keeper/client.h). */
#pragma once

#include "nsutil/text_list.h"
#include "supervisor/keeper/client.h"

/* Targets that share a keeper have the same record. */
struct keeper_record {
	uint64_t id;          /* 0 if it has none; it stays when the keeper has died */
	uint64_t source_hash; /* the root_hash of the plugin's mount */
	/* As far as they have been logged and counted. */
	uint64_t deaths, failed_count;
	struct text_list failed_files; /* the latest */
};

/* From its last report. */
struct keeper_observed {
	enum keeper_state state;
	bool replaced;
	dev_t source_device; /* 0 unless it serves */
	bool connected;
	int connection; /* hangs up when the keeper has more to tell, or has ended */
};
