/* open_calls.h: keeps a new plugin off a path on which a helper of a dead one is still at work.
 *
 * The end of a container would kill such a helper. nssup kills none, since it may be fsck, so it
 * remembers each call on a path until the plugin has given a final answer. A helper belongs to a
 * call that is still open if it began after it and
 *
 *   - its tree of processes names the path in its arguments, or
 *   - its tree names the path of no open call. That may be a daemon, so it counts only for the time
 *     that the call itself was allowed. */
#pragma once

#include "supervisor/plugin/helpers.h"
#include "supervisor/plugin/process.h"

struct open_calls;

/* Borrows `process` and `proc_fd`. NULL if memory has run out. */
struct open_calls *open_calls_new(const struct plugin_process *process, int proc_fd,
				  int64_t call_timeout_ms);

/* The rest take NULL, for a plugin that is not nssup's child, and then do nothing. */
void open_calls_free(struct open_calls *calls);

/* Fails with ERR_PENDING, naming the helper, if a call on `path` has to wait. */
int open_calls_check(struct open_calls *calls, const char *path, struct err *e);
/* Before a call is sent. */
int open_calls_add(struct open_calls *calls, const char *path, struct err *e);
/* The running plugin has said that it does nothing more on `path`. */
void open_calls_remove(struct open_calls *calls, const char *path);

/* The helper that an open call on `path` is most likely waiting for. False if there is none. */
bool open_calls_find_helper(struct open_calls *calls, const char *path, struct helper *helper);
