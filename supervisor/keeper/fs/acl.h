/* acl.h: POSIX access ACLs, in the form of their extended attribute.
 *
 * Nothing says whether a daemon's mount enforces the ACLs that it shows, or only the mode. So the
 * kernel is shown an ACL that lets in only those whom both would. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

/* Takes from each entry what `mode` might refuse to somebody whom it matches. Returns whether there
 * was any. A malformed ACL stays malformed, for the kernel to refuse. */
bool acl_limit_to_mode(char *acl, size_t size, mode_t mode);
/* Whether it has more entries than a mode has. */
bool acl_is_extended(size_t size);
