/* container_lock.h: which container a hook's supervisor serves.
 *
 * The supervisor names its container in the file `container` of the state directory, and holds a
 * record lock on it for life. The lock tells later hooks its process id, and is never stale. If
 * the state disk takes no writes, the file is in endpoint_control_dir(). */
#pragma once

#include "supervisor/config/settings.h"
#include "supervisor/container/hook/oci.h"

/* For the supervisor, which has locked the state directory. Returns a descriptor to keep open. */
int container_lock_take(const char *dir, const struct oci_state *state, struct err *e);
/* For a `dir` other than the state directory: removes the file, and then that. */
void container_lock_remove(const char *dir);

/* Returns 1 if this container has its supervisor already, and 0 if one can be started: that of a
 * container which has ended is waited for. Another container's is ERR_CONFLICT. */
int container_lock_check(const struct settings *settings, const struct oci_state *state,
			 struct err *e);

/* Ends this container's supervisor, if it has one, and waits. Leaves its successor's alone. */
int container_lock_stop_holder(const struct settings *settings, const struct oci_state *state,
			       struct err *e);
