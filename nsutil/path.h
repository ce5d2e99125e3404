/* path.h: absolute paths, as text and as descriptors.
 *
 * A clean path is absolute and has no NUL, no "." or ".." and no doubled or trailing slash. Paths
 * are opened one name at a time from the process's root, and no symlink is ever followed, so a
 * clean path names one place on any kernel, with or without openat2(). The opening functions may
 * block: call them from a worker. */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <sys/types.h>

#include "nsutil/err.h"

/* Writes the clean form of `length` bytes to `out`. ERR_INVALID says why there is none. */
int path_clean(char out[PATH_MAX], const char *text, size_t length, struct err *e);

/* What follows `dir` in `path`: "" if they are the same, "/a/b" if beneath, else NULL. */
const char *path_below(const char *dir, const char *path);
/* Whether either path is the other or lies beneath it. */
bool path_overlaps(const char *a, const char *b);
/* The length of the parent of the first `length` bytes of `path`; 0 when that is "/". */
size_t path_parent_length(const char *path, size_t length);
const char *path_last_name(const char *path);

/* The inverse of path_below(). False if the result is too long. */
bool path_join(char out[PATH_MAX], const char *dir, const char *below);

/* Like realpath(), but the end of the path need not exist. */
int path_resolve(char out[PATH_MAX], const char *path, struct err *e);

/* Opens (O_PATH) the directory that the first `length` bytes of `path` name. *reached, unless
 * NULL, is the length of the part that could be opened. On failure e->sys is ENOENT if something
 * is missing, and the kind is ERR_INVALID if a symlink or a file is in the way. */
int path_open_dir(const char *path, size_t length, size_t *reached, struct err *e);
int path_open_parent(const char *path, struct err *e);

/* Unlike the others it follows symlinks, but as if `root_fd` were "/", and none of /proc's. Returns
 * a descriptor, or -1 with errno set. */
int path_open_in_root(int root_fd, const char *path, int flags);

/* Follows symlinks. An empty name stands for the descriptor itself. False if either is absent. */
bool path_same_file(int dir, const char *name, int other_dir, const char *other_name);

/* Creates what is missing of that directory, but nothing within its first `existing` bytes. */
int path_make_dirs(const char *path, size_t length, size_t existing, mode_t mode, struct err *e);

/* Removes an empty directory. One that is already gone is a success. */
int path_remove_dir(const char *path, struct err *e);
