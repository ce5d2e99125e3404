/* volume_path.h: one path at which a volume is, or is to be, mounted. */
#pragma once

#include <sys/queue.h>

#include "nsutil/mount/probe.h"
#include "nsutil/mount/users.h"
#include "nsutil/mount/view.h"
#include "nsutil/own/spec.h"
#include "proto/wire.h"
#include "supervisor/state/keeper_record.h"
#include "supervisor/state/pins.h"
#include "supervisor/state/recovery_action.h"
#include "supervisor/state/secrets_record.h"

enum vpath_kind {
	VPATH_STAGING,
	VPATH_TARGET,
	VPATH_SCRATCH /* nssup's own second publish, from which a dead target is healed */
};

/* What a request says about its volume. */
struct traits {
	bool block, read_only, ephemeral, had_secrets;
	bool shareable; /* mounting it on two nodes does no harm */
	bool keep;      /* if it is FUSE, its targets are to have a keeper */
};

struct recorded_mount {
	char *below;
	dev_t device;
	uint64_t root_hash;
	bool fs_writable;
	char fs_type[sizeof((struct mount_layer *)0)->fs_type];
};

enum ownership {
	OWNERSHIP_SETTLED,
	OWNERSHIP_PENDING,
	OWNERSHIP_STARTED
};

/* The checkpoint has these numbers. */
enum path_warning {
	WARNING_CONTEXT,
	WARNING_FILESYSTEM,
	WARNING_WRITABLE,
	WARNING_READ_ONLY,
	WARNING_OWNERSHIP,
	WARNING_KEEPER,
	WARNING_COUNT
};

/* What is durable, besides the state. */
struct path_record {
	struct wire_buffer request; /* without its secrets; empty if the mount was adopted */
	struct traits traits;
	struct secrets_record secrets;
	char *staging_path;
	char *healed_target; /* of a scratch mount */
	struct recorded_mount *mounts;
	unsigned mount_count;
	unsigned height;      /* layers that the plugin mounts in one call; 0 stands for 1 */
	unsigned republishes; /* by nssup, after its mount was lost; each is owed an unpublish */
	bool isolated;        /* its mount has a peer group of its own */
	bool local;           /* mounting it takes no network */
	bool asked_read_only; /* by `nssup volume publish` */
	enum ownership ownership;
	struct ownership_spec ownership_spec;
	struct own_map map; /* that every mount here is to have (volume/map.h) */
	bool idmapped;      /* its mount had a map when it was recorded, whoever made that */
	struct keeper_record keeper;
	char *warnings[WARNING_COUNT]; /* each NULL unless it holds (volume/check.h) */
};

/* What was observed since nssup started. health.h draws the conclusions. */
struct path_observed {
	enum mount_health probe_result; /* of the last probe of the present mount */
	struct mount_probe probe;
	bool seen_working;
	dev_t probed_device;
	bool device_removed;        /* which no probe can refute */
	enum mount_health by_table; /* when the mount table last changed */
	bool heal_unmounted;        /* somebody has unmounted the layer that healed it */
	bool overdue;     /* a call going up timed out, and the plugin may still be at it */
	bool unconfirmed; /* its first setup has succeeded, but that is not recorded */
	struct pins dead_filesystems;
	struct keeper_observed keeper;
	struct mount_users *users; /* that kept its last teardown from succeeding; or NULL */
};

/* The result of one inspection. */
struct observation {
	struct mount_view view;
	unsigned probed; /* stacks of the view that have been probed */
	bool from_table; /* the path itself could not be reached... */
	struct err why;  /* ...for this reason */
};

/* What operations need. The first two hold for one turn on the volume. */
struct path_work {
	struct observation *seen; /* NULL unless it is current, and between operations */
	enum recovery_action planned;
	const struct op *calling; /* whose call for this path is with the plugin (volume/call.h) */
	unsigned pins;            /* frames that point to it, which may outlast a turn */
};

/* One that is down and not wanted is in no checkpoint, and lasts only as long as the operation that
 * works on it. */
struct volume_path {
	char *path; /* clean, with no symlink in it; first, as the key of an index */
	TAILQ_ENTRY(volume_path) entry;
	struct volume *volume;
	enum vpath_kind kind;

	struct level_state state;
	struct path_record record;
	struct path_observed observed;
	struct path_work work;

	/* For the checkpoint: its record at the last save, and whether that save changed it. */
	uint64_t saved_hash;
	bool changed;

	struct wire_buffer secret_request; /* the whole request if it had secrets; in memory only */
};

static inline enum level vpath_level(const struct volume_path *vpath)
{
	return vpath->kind == VPATH_STAGING ? LEVEL_STAGE : LEVEL_PUBLISH;
}

/* For a path that the running operation has inspected. */
static inline const struct mount_view *vpath_view(const struct volume_path *vpath)
{
	return &vpath->work.seen->view;
}

bool vpath_is_known(const struct volume_path *vpath);
enum volume_state vpath_state(const struct volume_path *vpath);
int vpath_set_staging(struct volume_path *vpath, const char *staging_path);
/* NULL clears it. True if the path had no such warning before. */
bool vpath_set_warning(struct volume_path *vpath, enum path_warning kind, const char *text);
void vpath_disconnect_keeper(struct volume_path *vpath);
void vpath_forget_keeper(struct volume_path *vpath);
/* Whether a target or a scratch mount is published from `staging`. */
bool vpath_is_target_of(const struct volume_path *vpath, const struct volume_path *staging);

/* Whether something is there that a workload could be using. */
bool vpath_is_live(const struct volume_path *vpath, const struct mount_view *view);
/* A stack that is higher than the plugin made it, or NULL. */
const struct mount_stack *vpath_excess(const struct volume_path *vpath,
				       const struct mount_view *view);
bool view_has_fuse(const struct mount_view *view);
bool view_is_idmapped(const struct mount_view *view);
/* Whether a layer shows the same as the one beneath, and is not the one that healed it. */
bool vpath_has_copies(const struct volume_path *vpath, const struct mount_view *view);
/* Whether it has its ownership by an ID map: a recorded one, or one that it was adopted with. */
bool vpath_is_mapped(const struct volume_path *vpath);
/* Whether its mount lacks the ID map that it is to have. */
bool vpath_has_lost_map(const struct volume_path *vpath, const struct mount_view *view);
/* Whether a mount of it that has failed may be replaced unasked, though no daemon has died. */
bool traits_allow_remount(const struct traits *traits);

/* Whether one of its recorded mounts shows this directory of this filesystem. */
bool vpath_shows(const struct volume_path *vpath, dev_t device, uint64_t root_hash);
/* Whether one of them is FUSE. */
bool vpath_has_fuse(const struct volume_path *vpath);
void vpath_forget_mounts(struct volume_path *vpath);
int vpath_add_mount(struct volume_path *vpath, const struct recorded_mount *mount);
/* Makes the view its record. Returns 1 if that changed it, 0 if not, or -1. */
int vpath_record_mounts(struct volume_path *vpath, const struct mount_view *view, struct err *e);
/* Takes it for up, as the view shows it, though no call has said so. */
int vpath_adopt(struct volume_path *vpath, const struct mount_view *view, struct err *e);
