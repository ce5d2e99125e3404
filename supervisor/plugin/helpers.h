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

enum {
	HELPER_ARGUMENTS_SIZE = 16 << 10
};

struct helper_arguments {
	char words[HELPER_ARGUMENTS_SIZE];
	size_t size;
};

struct helpers {
	struct helper *list; /* the caller frees it */
	size_t count;
};

int64_t helpers_now(void);

/* `plugin` is the process that nssup started. On failure there is nothing to free. */
int helpers_find(int proc_fd, pid_t plugin, struct helpers *found, struct err *e);

/* The caller wipes them. They are empty if they cannot be read. */
void helper_read_arguments(int proc_fd, const struct helper *helper, struct helper_arguments *out);
/* Whether `path`, or a path beneath it, stands in them. */
bool arguments_name_path(const struct helper_arguments *arguments, const char *path);
