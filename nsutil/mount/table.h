/* table.h: a snapshot of a namespace's whole mount table.
 *
 * Reading it touches no filesystem, so it cannot hang on a volume, but it costs time for every
 * mount. Lookups follow the tree as the kernel would: a mount that another one hides is not seen.
 * Paths are clean (path.h). */
#pragma once

#include <limits.h>

#include "nsutil/mntns.h"
#include "nsutil/mount/view.h"

struct mount_table;

struct mount_table *mount_table_read(const struct mntns *ns, struct err *e);
/* From text like mountinfo's, in a file that is borrowed and is read from its start. */
struct mount_table *mount_table_parse(int mountinfo_fd, struct err *e);
/* From the text of any process's mountinfo, which it may change. Opens no other file. */
struct mount_table *mount_table_from_text(char *text, struct err *e);
void mount_table_free(struct mount_table *table);

/* mount_table_parse() in two steps. The first gives NULL if memory has run out. */
struct mount_table *mount_table_new(void);
int mount_table_load(struct mount_table *table, int mountinfo_fd, struct err *e);
/* From now on mount_table_view() gives this for the path, unless memory has run out. Another
 * thread may be loading the table. */
void mount_table_amend(struct mount_table *table, const char *path, const struct mount_view *view);

DEFINE_CLEANUP(struct mount_table *, mount_table_free)
#define AUTO_MOUNT_TABLE __attribute__((cleanup(mount_table_free_indirect)))

/* Fills view->count and view->stacks; the kind is PATH_MOUNT_POINT or PATH_UNKNOWN. */
void mount_table_view(const struct mount_table *table, const char *path, struct mount_view *view);

/* The mount that a path lies on. The strings belong to the table. */
struct mount_place {
	int id; /* as STATX_MNT_ID has it */
	const char *point;
	const char *root; /* the directory of the filesystem that is shown at `point` */
	const char *source;
	const char *options; /* the filesystem's own */
	struct mount_layer layer;
	unsigned peer_group; /* 0 unless it is shared */
	unsigned master;     /* 0 unless it is a slave */
	bool unbindable;
};

/* False in a chroot whose own mount the table does not list. */
bool mount_table_place(const struct mount_table *table, const char *path,
		       struct mount_place *place);

/* Likewise for the lowest layer at that mount's point. */
bool mount_table_bottom(const struct mount_table *table, const char *path,
			struct mount_place *place);

/* Every mount by number, hidden ones too, in no order. False past the last. */
bool mount_table_entry(const struct mount_table *table, size_t index, struct mount_place *place);

/* Stands for the directory on which the stack of the mount of that number is mounted, and is the
 * same for a copy of it in any namespace. 0 if the table does not show that directory. */
uint64_t mount_table_point_hash(const struct mount_table *table, size_t index);

/* The mount with that id, though others may hide it. */
bool mount_table_find_id(const struct mount_table *table, int id, struct mount_place *place);

/* Calls `visit` for each mount point strictly beneath `dir`, but not for those inside them.
 * Returns how many there are. `visit` may be NULL. */
typedef void mount_visitor(const char *point, const struct mount_stack *stack, void *data);
size_t mount_table_each_beneath(const struct mount_table *table, const char *dir,
				mount_visitor *visit, void *data);

/* Whether a mount of that device is at that point, though others may hide it. */
bool mount_table_has_mount(const struct mount_table *table, const char *point, dev_t device);

/* Whether some mount is a member or a slave of that peer group. False for 0. */
bool mount_table_has_group(const struct mount_table *table, unsigned group);

/* Finds a path in `other`, another namespace's table, for the directory at `path`. */
bool mount_table_find_same(const struct mount_table *table, const char *path,
			   const struct mount_table *other, char out[PATH_MAX]);
