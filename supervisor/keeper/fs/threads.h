/* threads.h: the threads that take the kernel's requests, and act as their callers.
 *
 * libfuse's own loop will not do. A pause or a lock can hold any number of requests, and one more
 * thread must still be there to take an interrupt. */
#pragma once

#include "supervisor/keeper/fs/inodes.h"

enum {
	THREADS_MAX = 1024,
	/* The most that one request reads or writes. */
	TRANSFER_MAX = 1 << 20
};

/* Starts to serve fs.session. The process exits when the filesystem's last mount has gone. */
int threads_start(void);
/* For the main thread, which calls threads_tend() again when the descriptor is readable, or after
 * as many milliseconds as that has returned. */
int threads_wakeup_fd(void);
int threads_tend(void);
void threads_wake_main(void);

/* The rest but the last are about the calling thread. */

int thread_act_as(uid_t uid, gid_t gid);
/* TRANSFER_MAX bytes; NULL if memory has run out. */
void *thread_buffer(void);

/* Between these two, an interrupt of the request is a signal to the thread, which the kernel passes
 * on to the daemon. Neither may be called with the lock. */
void thread_allow_interrupt(fuse_req_t req);
void thread_forbid_interrupt(fuse_req_t req);
/* When that came, or 0. Needs the lock. */
int64_t thread_interrupted_ms(void);

/* Has the kernel drop an inode's cached pages, soon. Needs the lock. */
void threads_drop_pages(struct kept_inode *inode);
