/* store_file.h: one open checkpoint file, and the disk space held for it. For store.c.
 *
 * Space is held as blocks allocated past the end of the file, where no other writer to the disk
 * can take it. Functions return 0, or -1 with errno set. */
#pragma once

#include <sys/types.h>

struct store_file {
	int fd;          /* opened with O_APPEND */
	off_t end;       /* of what was written whole */
	off_t allocated; /* as far as is known */
};

/* After a failure, part of the data may follow `end`: cut it off, or give up the file. */
int store_file_write(struct store_file *file, const void *data, size_t size);
int store_file_sync(struct store_file *file);

/* Holds `size` bytes past the end. After a failure it still holds all that it got. */
int store_file_hold(struct store_file *file, off_t size);

/* Drops what follows `end`, held space included. */
int store_file_cut(struct store_file *file);

int store_dir_sync(int dir_fd);
int store_dir_rename(int dir_fd, const char *from, const char *to);
int store_dir_link(int dir_fd, const char *from, const char *to);
