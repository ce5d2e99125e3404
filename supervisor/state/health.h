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
/* Whether its FUSE daemon has died, and nssup is to heal it unasked. */
bool vpath_needs_heal(const struct volume_path *vpath);

/* As users are told, from best to worst. */
enum health {
	HEALTH_OK,
	HEALTH_MISSING,
	HEALTH_HUNG,
	HEALTH_DEAD,
	HEALTH_COUNT,
	HEALTH_UNKNOWN = HEALTH_COUNT /* seen from elsewhere, and so never while serving */
};

struct volume_health {
	enum health health; /* of its worst path */
	bool busy, needs_attention;
};

enum health health_of_path(const struct volume_table *volumes, const struct volume_path *vpath,
			   const struct mount_view *view);
/* For a caller that cannot wait for the mount table. */
enum health health_last_observed(const struct volume_path *vpath);
struct volume_health health_of_volume(const struct volume_table *volumes,
				      const struct volume *volume, const struct mount_table *table,
				      int proc_fd);
const char *health_name(enum health health);

/* These take in what has been observed, and log a change for the worse. */

/* A probe's result holds for the mount that was there then, and no other. */
void health_note_view(struct volume_path *vpath, const struct mount_view *view);
void health_note_table(struct volume_path *vpath, const struct mount_table *table);
/* For the first stack of the path's observation that had not been probed. */
void health_note_probe(struct volume_path *vpath, const struct job_result *probe);
/* Of any block device. */
void health_note_removal(struct volume_path *vpath, dev_t device, const char *name);
