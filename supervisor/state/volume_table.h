/* volume_table.h: what nssup knows of this plugin's volumes, in memory. checkpoint.h makes it
 * durable.
 *
 * The volume table holds intent and history. What is mounted now is the kernel's to say (health.h).
 * It owns all that it points to. Constructors return NULL when memory has run out. */
#pragma once

#include "supervisor/config/settings.h"
#include "supervisor/state/volume.h"

struct made_dir {
	char *path; /* first, as the key of an index */
	LIST_ENTRY(made_dir) entry;
	bool orphaned;
	bool removing;
};

/* A mount that a brokered plugin may call its own, if it lies in a volume's path
 * (broker/owned_mounts.h). */
struct owned_mount {
	uint64_t number; /* first, as the key of an index */
	LIST_ENTRY(owned_mount) entry;
	dev_t device;    /* 0 until the mount has been made */
	uint64_t inode;  /* of its root; 0 for any */
	dev_t subvolume; /* that root's st_dev, since btrfs repeats inode numbers; 0 for any */
	bool own_filesystem;
	dev_t disk; /* its block device, if that is not `device`, as with btrfs; else 0 */
	uint64_t disk_sequence; /* of its block device, or 0 */

	/* Never written down. */
	bool in_hand;             /* a worker is making the mount... */
	bool overdue;             /* ...or was given up, and may yet make it */
	bool unseen;              /* the mount has gone, but workloads may hold the filesystem */
	uint64_t reads_at_finish; /* table_reader_count() when its worker ended */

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
	bool has_all_owned_mounts; /* every plugin since they were listed has been brokered */
	void *by_id, *by_name, *paths_by_path, *dirs_by_path, *owned_mounts_by_number;

	char boot_id[40];
	char driver[128];
	enum orchestrator orchestrator;
	struct text_list staging_roots, target_roots;
	struct namespace_identity identity;

	struct writer *writer;   /* borrowed; NULL if the volume table is only read */
	bool has_change_records; /* the checkpoint may hold some */
	bool elsewhere;  /* its paths are not this namespace's (volume/namespace_identity.h) */
	bool damaged;    /* records may be missing */
	bool unsearched; /* new or damaged, and labelled mounts have not been looked for since */
};

void volume_table_init(struct volume_table *volumes);
void volume_table_clear(struct volume_table *volumes);
bool volume_table_has_one(const struct volume_table *volumes);

struct volume *volume_by_id(const struct volume_table *volumes, const char *id);
struct volume *volume_by_name(const struct volume_table *volumes, const char *name);
/* One of `id` and `name` may be NULL; neither may be in use. */
struct volume *volume_new(struct volume_table *volumes, const char *id, const char *name);
int volume_set_id(struct volume_table *volumes, struct volume *volume, const char *id);
void volume_free(struct volume_table *volumes, struct volume *volume);

struct volume_path *vpath_find(const struct volume_table *volumes, const char *path);
/* A path at or beneath `path`. */
struct volume_path *vpath_within(const struct volume_table *volumes, const char *path);
/* A path at or above `path`. */
struct volume_path *vpath_around(const struct volume_table *volumes, const char *path);
/* The volume's own path of that kind at `path`, which may be NULL. */
struct volume_path *volume_find_path(const struct volume_table *volumes,
				     const struct volume *volume, enum vpath_kind kind,
				     const char *path);

/* Whether the plugin has mounted at its staging path, so that it is taken for a bind of that. */
bool vpath_has_staging_mount(const struct volume_table *volumes, const struct volume_path *vpath);

/* Each is NULL if there is none. */
struct volume_path *vpath_staging(const struct volume_table *volumes,
				  const struct volume_path *vpath);
struct volume_path *vpath_scratch(const struct volume_path *target);
struct volume_path *scratch_target(const struct volume_table *volumes,
				   const struct volume_path *scratch);
/* Another volume that is recorded on the filesystem that an inspected path shows. */
const struct volume *volume_sharing(const struct volume_table *volumes,
				    const struct volume_path *vpath);
/* Whether a scratch mount has outlived the target that it heals, or the repair of a mapped one. */
bool scratch_is_spent(const struct volume_table *volumes, const struct volume_path *scratch);

/* `path` must be free. The path is down and not wanted. */
struct volume_path *vpath_new(struct volume_table *volumes, struct volume *volume,
			      enum vpath_kind kind, const char *path);
void vpath_free(struct volume_table *volumes, struct volume_path *vpath);

struct made_dir *made_dir_find(const struct volume_table *volumes, const char *path);
struct made_dir *made_dir_new(struct volume_table *volumes, const char *path);
void made_dir_free(struct volume_table *volumes, struct made_dir *dir);

struct owned_mount *owned_mount_find(const struct volume_table *volumes, uint64_t number);
/* `number` must be free. */
struct owned_mount *owned_mount_new(struct volume_table *volumes, uint64_t number,
				    const char *point);
void owned_mount_free(struct volume_table *volumes, struct owned_mount *owned_mount);
void owned_mounts_clear(struct volume_table *volumes);
