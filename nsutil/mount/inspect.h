/* inspect.h: what is at one path, and what is mounted at or just beneath it.
 *
 * Where the kernel can describe a single mount, the cost does not grow with the table. No request
 * is sent to a mounted filesystem on purpose, but a path walk can still hang on some (NFS), so
 * call these from a worker that is inside `ns`. */
#pragma once

#include "nsutil/mntns.h"
#include "nsutil/mount/view.h"

/* A symlink or a file on the way to `path` is ERR_INVALID. */
int mount_inspect(const struct mntns *ns, const char *path, struct mount_view *view, struct err *e);
