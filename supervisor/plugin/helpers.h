/* helpers.h: the programs that a plugin has started and that are at work, such as mount and fsck.
 *
 * They are the other processes of its session, whether or not the plugin still lives. A daemon that
 * has left the session is none; nor is a FUSE daemon, or anything in one tree of processes with it.
 * Arguments can hold secrets, so they are only ever compared. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "nsutil/err.h"

struct helper {
	pid_t pid, parent;
	pid_t tree;      /* its topmost ancestor but the plugin, or itself */
	int64_t started; /* as helpers_now() counts */
	char name[16];   /* the command's */
};

struct helpers {
	struct helper *list; /* the caller frees it */
	size_t count;
};

int64_t helpers_now(void);

/* `plugin` is the process that nssup started. On failure there is nothing to free. */
int helpers_find(int proc_fd, pid_t plugin, struct helpers *found, struct err *e);

/* Whether `path`, or a path beneath it, stands in the helper's arguments. */
bool helper_names_path(int proc_fd, const struct helper *helper, const char *path);
