/* source.h: the plugin's mount behind a keeper, and what all the keeper's threads share.
 *
 * One lock guards all of it, and the inodes too. Nobody sends the source a request while holding
 * it. Throughout this folder, a function that can fail returns 0 or a positive errno. */
#pragma once

#define FUSE_USE_VERSION 35

#include <fuse_lowlevel.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>

enum {
	FAILED_FILES_MAX = 16,
	FAILED_FILE_SIZE = 256,
	FD_NAME_SIZE = 16
};

/* A descriptor that a request may go on using after its owner has dropped it. */
struct source_fd {
	int fd;
	unsigned refs;
	struct source_fd *next_unused;
};

struct kept_fs {
	/* Constant once it serves. */
	struct fuse_session *session;
	int64_t timeout_ms;
	double cache_seconds;
	bool default_permissions;

	struct source_fd *root, *connection; /* both NULL during a pause */
	dev_t device;
	uint64_t deaths; /* also names the present source */
	int64_t pause_end_ms;
	bool stopping;

	uint64_t failed_count;
	char failed_files[FAILED_FILES_MAX][FAILED_FILE_SIZE]; /* a ring */
	uint64_t serial; /* changes with all that nssup is told; never 0 */
};

extern struct kept_fs fs;

void fs_lock(void);
/* Then closes the descriptors that have lost their last user, which may block. Keeps errno. */
void fs_unlock(void);

/* Takes `fd`. NULL, with errno set, if that is negative or memory has run out. */
struct source_fd *source_fd_new(int fd);
/* The keeper's working directory is its own /proc/self/fd. */
const char *fd_name(char name[FD_NAME_SIZE], int fd);

/* Whether the daemon behind a source's `connection` has gone. Sends it no request. */
bool source_has_ended(const struct source_fd *connection);
/* Takes both descriptors. EBUSY if it has another source, which is alive. */
int source_attach(int root, int connection, dev_t device);

/* The rest need the lock. */

struct source_fd *source_fd_ref(struct source_fd *fd);
/* Sets *fd, which may be NULL, to NULL. */
void source_fd_drop(struct source_fd **fd);

/* Lets go of the source, and begins a pause. */
void source_detach(void);
/* Does that if its daemon has gone. */
void source_check(void);

/* Waits for fs_wake(), or until that time of clock_now_ms(). */
void fs_wait(int64_t until_ms);
void fs_wake(void);
/* There is news for nssup. */
void fs_tell_news(void);
