/* inode.h: looks at, pins and changes one inode, with the best calls that the kernel has.
 *
 * Internal to the ownership engine. Safe from many threads. Unless they take a struct err,
 * functions fail with -1 and errno. */
#pragma once

#include <stdint.h>

#include "nsutil/own/spec.h"

struct own_inode {
	mode_t mode; /* with the file type */
	uid_t uid;
	gid_t gid;
	bool has_other_names;
	uint64_t identity; /* a digest of device, inode number and birth time */
	uint64_t mount;    /* 0 if the kernel does not say */
};

/* The mount to stay on, and the means to do so. */
struct own_mount {
	uint64_t id;
	int proc_fd; /* borrowed, or -1 */
	int fds_fd;  /* /proc/self/fd, or -1 */
	bool has_statx, has_openat2, has_fchmodat2;
};

/* Learns what the kernel offers for the mount of root_fd. Close fds_fd even if this fails. */
int own_mount_open(struct own_mount *mount, int root_fd, int proc_fd, struct err *e);

/* Never follows a link. The name "" means dir_fd itself. */
int own_stat(const struct own_mount *mount, int dir_fd, const char *name, struct own_inode *inode);

/* Opens one name as O_PATH, never following a link. Fails with EXDEV on another mount. */
int own_pin(const struct own_mount *mount, int dir_fd, const char *name);

/* Opens a pinned directory for reading. */
int own_open_directory(int fd);

/* What the spec makes of an inode: kubelet's rule. */
struct own_inode own_target(const struct ownership_spec *spec, const struct own_inode *now,
			    bool is_root);

static inline bool own_same(const struct own_inode *a, const struct own_inode *b)
{
	return a->uid == b->uid && a->gid == b->gid && a->mode == b->mode;
}

/* Without that capability chmod drops the bit and reports success. */
#define OWN_NEEDS_FSETID "the set-group-ID bit needs CAP_FSETID"
bool own_lacks_only_set_gid(const struct own_inode *inode, const struct own_inode *target);

/* Takes the pinned inode from `now` to `target`, putting back the set-ID bits that chown drops. */
int own_write(const struct own_mount *mount, int fd, const struct own_inode *now,
	      const struct own_inode *target);

/* Writes the path of `name` in dir_fd, for a message; only its end if the kernel cannot tell. */
void own_describe(const struct own_mount *mount, int dir_fd, const char *name, char *out,
		  size_t size);
