/* health.h: the one place where health is decided, from a path's record and what was observed.
 *
 * `status`, `recover`, the metrics, CSI's volume condition and the machine all ask here. Nothing
 * here touches a volume. */
#pragma once

#include "nsutil/mount/table.h"
#include "supervisor/state/volume_table.h"
#include "supervisor/worker/job.h"

enum mount_health vpath_health(const struct volume_path *vpath, const struct mount_view *view);
/* Whether no call, unstacking or ownership is outstanding. */
bool vpath_is_settled(const struct volume_path *vpath, const struct mount_view *view);
/* Whether it is dead, and nssup is to heal it unasked. */
bool vpath_needs_heal(const struct volume_path *vpath);

/* As users are told, from best to worst. */
enum health {
	HEALTH_OK, /* it has been seen to work */
	HEALTH_UNKNOWN,
	HEALTH_MISSING,
	HEALTH_HUNG,
	HEALTH_DEAD,
	HEALTH_COUNT
};

/* The texts are static, and NULL with HEALTH_OK. */
struct diagnosis {
	enum health health;
	const char *cause; /* one word, for programs */
	const char *description, *remedy;
};

struct volume_health {
	struct diagnosis worst; /* of its paths */
	bool busy, needs_attention;
};

struct diagnosis health_of_path(const struct volume_table *volumes, const struct volume_path *vpath,
				const struct mount_view *view);
/* For a caller that cannot wait for the mount table. */
struct diagnosis health_last_observed(const struct volume_path *vpath);
struct volume_health health_of_volume(const struct volume_table *volumes,
				      const struct volume *volume, const struct mount_table *table,
				      int proc_fd);
/* Of a path that the running operation has inspected. */
struct diagnosis health_as_inspected(const struct volume_path *vpath);
const char *health_name(enum health health);

/* These take in what has been observed, and log a change for the worse. */

/* A probe's result holds for the mount that was there then, and no other. */
void health_note_view(struct volume_path *vpath, const struct mount_view *view);
void health_note_table(struct volume_path *vpath, const struct mount_table *table);
/* For the first stack of the path's observation that had not been probed. */
void health_note_probe(struct volume_path *vpath, const struct job_result *probe);
/* In place of a probe, for a new mount that may not be able to answer yet: it works if it shows the
 * filesystem of `source`, which has been seen to. `source` may be NULL. */
void health_note_bind(struct volume_path *vpath, const struct volume_path *source);
/* When the mount is about to be replaced by one that may look the same. */
void health_forget_probe(struct volume_path *vpath);
/* Of any block device. */
void health_note_removal(struct volume_path *vpath, dev_t device, const char *name);
