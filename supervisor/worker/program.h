/* program.h: runs the program that is running once more, whatever has become of its files.
 *
 * An upgrade may delete or replace the loader, the program and its libraries. So a descriptor of
 * each is kept for the life of the process, and the loader is given those in place of names. */
#pragma once

#include <sys/types.h>

#include "nsutil/err.h"

/* Opens the files, unless they are open. Call it early: it fails if one has been replaced. */
int program_open(struct err *e);

/* Runs the program with up to two arguments, of which the second may be NULL. `fds` become its
 * descriptors from 3 on; it should close all above them. Fails if a file has been written to. */
pid_t program_spawn(const char *const arguments[2], const int *fds, int count, struct err *e);
