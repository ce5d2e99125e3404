/* store_lock.h: creates and locks the state directory. For store.c. */
#pragma once

#include <sys/queue.h>
#include <sys/types.h>

#include "nsutil/err.h"

struct store_lock {
	int dir_fd, fd;
	pid_t holder; /* 0 until it is taken */
	dev_t device;
	ino_t inode;
	LIST_ENTRY(store_lock) link;
};

/* *lock must not move until store_lock_release(), which is due even after a failure. */
int store_lock_take(struct store_lock *lock, const char *state_dir, struct err *e);
/* Names the holder in the file, for a second nssup in another container. */
void store_lock_leave_note(const struct store_lock *lock);
void store_lock_release(struct store_lock *lock);
