/* dir.h: listing a directory. */
#pragma once

#include <dirent.h>
#include <sys/types.h>

/* opendir(), relative to a descriptor. `flags` is 0 or O_NOFOLLOW. NULL with errno set. */
DIR *dir_open(int parent, const char *name, int flags);

/* Closes *dir unless it is NULL. Keeps errno. */
void dir_close(DIR **dir);
#define AUTO_DIR __attribute__((cleanup(dir_close)))

/* The next name other than "." and "..". NULL at the end, or with errno set if it cannot be read.
 */
const char *dir_next(DIR *dir);

/* The next process of /proc, or thread of a task directory. 0 at the end. */
pid_t dir_next_pid(DIR *dir);

/* 1 or 0, or -1 with errno set. */
int dir_is_empty(int parent, const char *name);
