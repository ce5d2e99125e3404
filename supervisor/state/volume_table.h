/* volume_table.h: what nssup knows of this plugin's volumes, in memory. checkpoint.h makes it
 * durable.
 *
 * The volume table holds intent and history. What is mounted now is the kernel's to say (health.h).
 * It owns all that it points to. Constructors return NULL when memory has run out. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/queue.h>

#include "nsutil/mount/holders.h"
#include "nsutil/mount/view.h"
#include "nsutil/own/spec.h"
#include "proto/wire.h"
#include "supervisor/config/settings.h"
#include "supervisor/state/pins.h"
#include "supervisor/state/recovery_action.h"

/* What a request says about its volume. */
struct traits {
	bool block, read_only, ephemeral, had_secrets;
	bool shareable; /* mounting it on two nodes does no harm */
};

struct recorded_mount {
	char *below;
	dev_t device;
	uint64_t root_hash;
	char fs_type[sizeof((struct mount_layer *)0)->fs_type];
};

enum ownership {
	OWNERSHIP_SETTLED,
	OWNERSHIP_PENDING,
	OWNERSHIP_STARTED
};

/* A staging path or a target. One that is down and not wanted is in no checkpoint, and lasts only
 * as long as the operation that works on it. */
struct volume_path {
	char *path; /* clean, with no symlink in it; first, as the key of an index */
	TAILQ_ENTRY(volume_path) entry;
	struct volume *volume;
	enum level level;
	enum phase phase;
	char *staging_path;
	char *stands_for;         /* of a scratch target (volume/scratch.h) */
	bool isolated;            /* its mount has a peer group of its own */
	bool wanted, established; /* see struct finding */
	bool daemon_died;         /* kept from when a dead mount is cleared until it is back */
	bool inherited;           /* something was mounted there before its first call */
	bool local;               /* mounting it takes no network */
	unsigned height;          /* layers that the plugin mounts in one call; 0 stands for 1 */
	bool asked_read_only;     /* by `nssup volume publish` */
	struct traits traits;
	struct wire_buffer request; /* without its secrets; empty if the mount was adopted */
	struct recorded_mount *mounts;
	unsigned mount_count;
	enum ownership ownership;
	struct ownership_spec spec;

	/* Never written down. */
	struct wire_buffer secret_request; /* the whole request, if it had secrets */
	enum mount_health probe_result;    /* what the last probe of the present mount found */
	dev_t probed_device;
	bool device_removed; /* which no probe can refute */
	bool vanished;       /* when the mount table last changed */
	bool uncovered;      /* somebody has unmounted the layer that healed it */
	struct pins stale;
	enum {
		VISIT_DUE,
		VISIT_UNDER_WAY,
		VISIT_DONE
	} visit;                  /* during a search for those */
	bool overdue;             /* a call going up timed out, and the plugin may still be at it */
	struct observation *seen; /* during an operation, if still current */
	enum recovery_action planned; /* during a recovery */
};

enum managed_goal {
	GOAL_CREATED,
	GOAL_ATTACHED,
	GOAL_DELETED
};

/* For a volume of `nssup volume`. checkpoint.proto describes the fields. */
struct managed {
	enum managed_goal goal;
	enum phase attachment;
	bool imported, had_secrets;
	struct wire_buffer create_request, capability, context, publish_context;
	char *node_id;
	struct wire_buffer secrets; /* never written down */
};

TAILQ_HEAD(op_queue, op);

struct volume {
	char *id;   /* NULL until a managed volume has been created */
	char *name; /* NULL unless it is managed */
	TAILQ_ENTRY(volume) entry;
	TAILQ_HEAD(, volume_path) paths;
	struct managed *managed;
	char *last_error;
	bool recorded; /* the checkpoint may have it */
	bool unsaved;  /* the checkpoint lags behind */

	/* Work in progress (op.h, walk.h). */
	struct op_queue queue; /* the first has the volume to itself */
	struct op_queue parked;
	struct walk *walk;
	bool has_worker; /* which may have taken a mount off, to put it back */

	/* For heal/healer.h. */
	unsigned heal_attempts, dead_paths;
	int64_t heal_turn_ms;
	struct holder *stranded; /* workloads that the last heal could not reach */
	unsigned stranded_count;
	bool caller_starts_over; /* see calls/quirks.h */
};

struct made_dir {
	char *path; /* first, as the key of an index */
	LIST_ENTRY(made_dir) entry;
	bool orphaned;
	bool removing;
};

/* A mount that a brokered plugin may call its own, if it lies in a path (broker/owned_mounts.h). */
struct owned_mount {
	uint64_t number; /* first, as the key of an index */
	LIST_ENTRY(owned_mount) entry;
	dev_t device;   /* 0 until the mount has been made */
	uint64_t inode; /* of its root; 0 for any */
	bool own_filesystem;
	uint64_t disk_sequence; /* of its block device, or 0 */

	/* Never written down. */
	bool in_hand; /* a worker is making the mount... */
	bool overdue; /* ...or was given up, and may yet make it */
	bool unseen;  /* the mount has gone, but workloads may hold the filesystem */

	char point[];
};

enum {
	ROOT_INODES_MAX = 17
};

/* From where the volumes were seen (volume/namespace_identity.h). Without root inodes that is not
 * known. */
struct namespace_identity {
	uint64_t namespace;
	struct root_inode {
		uint64_t device, inode;
	} root_inodes[ROOT_INODES_MAX]; /* "/", then each root that exists */
	size_t count;
};

struct volume_table {
	TAILQ_HEAD(, volume) list;
	LIST_HEAD(, made_dir) dirs;
	LIST_HEAD(, owned_mount) owned_mounts;
	uint64_t last_owned_mount;
	bool has_all_owned_mounts; /* every plugin since they were first drawn up has been brokered
				    */
	void *by_id, *by_name, *paths_by_path, *dirs_by_path, *owned_mounts_by_number;

	char boot_id[40];
	char driver[128];
	enum orchestrator orchestrator;
	struct text_list staging_roots, target_roots;
	struct namespace_identity identity;

	struct store *store; /* borrowed; NULL if the volume table is only read */
	bool damaged;        /* records may be missing */
	bool unsearched; /* new or damaged, and labelled mounts have not been looked for since */
};

void volume_table_init(struct volume_table *volumes);
void volume_table_clear(struct volume_table *volumes);

struct volume *volume_by_id(const struct volume_table *volumes, const char *id);
struct volume *volume_by_name(const struct volume_table *volumes, const char *name);
/* One of `id` and `name` may be NULL; neither may be in use. */
struct volume *volume_new(struct volume_table *volumes, const char *id, const char *name);
int volume_set_id(struct volume_table *volumes, struct volume *volume, const char *id);
void volume_free(struct volume_table *volumes, struct volume *volume);
void volume_unmanage(struct volume *volume);

/* For messages: its name if it has one, else its id. */
const char *volume_label(const struct volume *volume);
bool volume_is_busy(const struct volume *volume);
/* Whether there is anything to write down. */
bool volume_is_known(const struct volume *volume);
/* The most telling of its paths' states: a transient one, else the highest. */
enum volume_state volume_state(const struct volume *volume);
/* NULL clears it. */
void volume_set_error(struct volume *volume, const char *text);

struct volume_path *vpath_find(const struct volume_table *volumes, const char *path);
/* A path at or beneath `path`. */
struct volume_path *vpath_within(const struct volume_table *volumes, const char *path);
/* A path at or above `path`. */
struct volume_path *vpath_around(const struct volume_table *volumes, const char *path);
/* The volume's own path of that level at `path`, which may be NULL. */
struct volume_path *volume_find_path(const struct volume_table *volumes,
				     const struct volume *volume, enum level level,
				     const char *path);

/* `path` must be free. The path is down and not wanted. */
struct volume_path *vpath_new(struct volume_table *volumes, struct volume *volume, enum level level,
			      const char *path);
void vpath_free(struct volume_table *volumes, struct volume_path *vpath);
bool vpath_is_known(const struct volume_path *vpath);
/* Leaves it down and not wanted. */
void vpath_give_up(struct volume_path *vpath);
enum volume_state vpath_state(const struct volume_path *vpath);
int vpath_set_staging(struct volume_path *target, const char *staging_path);
bool vpath_is_target_of(const struct volume_path *target, const struct volume_path *staging);
void vpath_forget_mounts(struct volume_path *vpath);
int vpath_add_mount(struct volume_path *vpath, const struct recorded_mount *mount);

struct made_dir *made_dir_find(const struct volume_table *volumes, const char *path);
struct made_dir *made_dir_new(struct volume_table *volumes, const char *path);
void made_dir_free(struct volume_table *volumes, struct made_dir *dir);

struct owned_mount *owned_mount_find(const struct volume_table *volumes, uint64_t number);
/* `number` must be free. */
struct owned_mount *owned_mount_new(struct volume_table *volumes, uint64_t number,
				    const char *point);
void owned_mount_free(struct volume_table *volumes, struct owned_mount *owned_mount);
void owned_mounts_clear(struct volume_table *volumes);
