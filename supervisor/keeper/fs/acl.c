#include "supervisor/keeper/fs/acl.h"

#include <endian.h>
#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>
#include <string.h>
#include <sys/stat.h>

static unsigned limit_of(unsigned tag, mode_t mode)
{
	unsigned group = (mode & S_IRWXG) >> 3, other = mode & S_IRWXO;

	switch (tag) {
	case ACL_USER:
	case ACL_GROUP:
		/* These may or may not be in the file's group. */
		return group & other;
	case ACL_GROUP_OBJ:
		return group;
	case ACL_OTHER:
		return other;
	default:
		/* The mask grants nothing, and the kernel judges the owner by the mode. */
		return ACL_READ | ACL_WRITE | ACL_EXECUTE;
	}
}

bool acl_limit_to_mode(char *acl, size_t size, mode_t mode)
{
	struct posix_acl_xattr_entry entry;
	bool changed = false;

	for (size_t at = sizeof(struct posix_acl_xattr_header); at + sizeof entry <= size;
	     at += sizeof entry) {
		memcpy(&entry, acl + at, sizeof entry);

		unsigned excess =
			le16toh(entry.e_perm) & S_IRWXO & ~limit_of(le16toh(entry.e_tag), mode);
		entry.e_perm ^= htole16(excess);
		changed = changed || excess;
		memcpy(acl + at, &entry, sizeof entry);
	}
	return changed;
}

bool acl_is_extended(size_t size)
{
	return size >
	       sizeof(struct posix_acl_xattr_header) + 3 * sizeof(struct posix_acl_xattr_entry);
}
