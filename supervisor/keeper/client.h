/* client.h: what a worker does with the keeper of a target.
 *
 * A keeper is known by a random id, which names its socket in the state directory. Its mount lies
 * on top of the plugin's. Its source is a detached clone of the plugin's mount or of a scratch
 * mount. Nothing here waits for a pause to end. Each function is for a worker inside `ns`, changes
 * the working directory, and fills the report unless it fails. */
#pragma once

#include <limits.h>

#include "nsutil/fd.h"
#include "nsutil/mntns.h"
#include "nsutil/mount/probe.h"

enum {
	KEEPER_FILES_MAX = 16,
	KEEPER_FILE_SIZE = 256
};

enum keeper_state {
	KEEPER_UNKNOWN,
	KEEPER_SERVING,
	KEEPER_PAUSED,
	KEEPER_GONE
};

struct keeper_task {
	uint64_t id;
	int64_t timeout_ms, cache_ms; /* keeper_start() */
	bool shared;                  /* keeper_release(): another target has it too */
	char source[PATH_MAX];        /* keeper_attach() */
};

struct keeper_report {
	enum keeper_state state;
	bool on_top;   /* the target shows its mount... */
	bool replaced; /* ...or, during a pause, another that works */
	bool crowded;  /* it has many inodes, and needs mount_shrink() */
	dev_t source_device;
	uint64_t deaths, failed_count;
	unsigned file_count;
	char files[KEEPER_FILES_MAX][KEEPER_FILE_SIZE]; /* the latest that have failed */
};

struct keeper_client {
	const struct mntns *ns;
	const char *target;
	const struct keeper_task *task;
	int state_dir;
	struct keeper_report *report;
	int *connection; /* is given a socket that hangs up once the report is out of date */
};

/* Has the process behind `socket` (keeper.h) serve what is at the target, and mounts it there.
 * After a failure the report says that it has gone. */
int keeper_start(const struct keeper_client *client, int socket, struct err *e);

/* Makes task->source the source of a keeper that is paused, and mounts the keeper on the target
 * unless it is there. It is no failure if the keeper has gone. */
int keeper_attach(const struct keeper_client *client, struct err *e);

/* In place of mount_probe(). A pause counts as a daemon that has gone. */
int keeper_probe(const struct keeper_client *client, struct mount_probe *probe, struct err *e);

/* Unmounts all but the plugin's own mount from the target, if it is unused. */
int keeper_release(const struct keeper_client *client, struct err *e);

/* For a keeper that is known to have ended. Anybody may call it. */
void keeper_remove_socket(int state_dir, uint64_t id);
