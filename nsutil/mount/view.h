/* view.h: what the kernel shows at a path, as plain data. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>
#include <time.h>

enum {
	MOUNT_VIEW_MAX = 4,   /* mount points that one view lists */
	MOUNT_VIEW_DEPTH = 3, /* how far beneath the path they are looked for */
	MOUNT_LAYERS_MAX = 64 /* a higher stack is counted as this high */
};

/* One mount, without its place. */
struct mount_layer {
	dev_t device;
	uint64_t root_hash;      /* of the directory of the filesystem that it shows */
	uint64_t directory_hash; /* of mount_directory() */
	bool read_only;
	bool fs_read_only;   /* the filesystem itself, as it becomes after errors */
	unsigned attributes; /* MOUNT_ATTR_* */
	char fs_type[32];    /* without a subtype: "fuse", not "fuse.rclone" */
	char source[96];     /* cut to fit; empty where the kernel does not tell */
};

/* The mounts at one mount point. */
struct mount_stack {
	char below[MOUNT_VIEW_DEPTH * 256 + 1]; /* "" for the path itself, else "/name" */
	struct mount_layer top, bottom;
	unsigned layers;
	unsigned alike;  /* layers, from the top and in a row, of its type of filesystem */
	unsigned copies; /* layers, from the top, that show the same as the one beneath */
};

enum path_kind {
	PATH_UNKNOWN, /* only the mount table was read */
	PATH_ABSENT,
	PATH_EMPTY_DIR,
	PATH_DIR,
	PATH_SYMLINK,
	PATH_OTHER,
	PATH_MOUNT_POINT
};

/* If the path is a mount point, it is the only one listed: nothing looks into a volume. */
struct mount_view {
	enum path_kind kind;
	size_t existing;         /* the length of the part of the path that exists */
	struct timespec changed; /* of a symlink */
	unsigned count;
	struct mount_stack stacks[MOUNT_VIEW_MAX];
};

/* Which directory of its filesystem a mount shows, even once that has been removed. It has no
 * trailing slash, so a bind of a sub-path shows the same text followed by that path. */
struct mount_directory {
	const char *text;
	int length;
};

struct mount_directory mount_directory(const char *fs_type, const char *source, const char *root);
/* NFS gives "/" as every mount's root, and names the directory in the source. */
bool mount_directory_is_in_source(const char *fs_type);
/* The flag that keeps a new mount of a share from using an older one's superblock, or NULL. */
const char *mount_unshared_flag(const char *fs_type);

/* `options` are the filesystem's own. */
void mount_layer_describe(struct mount_layer *layer, const char *fs_type, const char *source,
			  const char *root, const char *options);
/* The root_hash of a mount that shows a whole filesystem, and not a directory of one. */
uint64_t mount_whole_root_hash(void);
bool mount_layer_is_whole(const struct mount_layer *layer);
bool mount_layer_is_fuse(const struct mount_layer *layer);
/* Whether it can be mounted without a network. False when that cannot be told. */
bool mount_layer_is_local(const struct mount_layer *layer);

/* Counts a layer, given from the top down. False once the stack is MOUNT_LAYERS_MAX high. */
bool mount_stack_add(struct mount_stack *stack, const struct mount_layer *layer);

/* A cleared stack at the end of the view; NULL if the view is full or `below` too deep. */
struct mount_stack *mount_view_add(struct mount_view *view, const char *below);
const struct mount_stack *mount_view_find(const struct mount_view *view, const char *below);
