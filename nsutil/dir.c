#include "nsutil/dir.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>

#include "nsutil/fd.h"

DIR *dir_open(int parent, const char *name, int flags)
{
	AUTO_FD int fd = openat(parent, name, O_RDONLY | O_DIRECTORY | O_CLOEXEC | flags);
	DIR *dir = fd < 0 ? NULL : fdopendir(fd);

	if (dir)
		fd_take(&fd);
	return dir;
}

void dir_close(DIR **dir)
{
	int saved = errno;

	if (*dir)
		closedir(*dir);
	*dir = NULL;
	errno = saved;
}

const char *dir_next(DIR *dir)
{
	errno = 0;
	for (const struct dirent *entry; (entry = readdir(dir));)
		if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
			return entry->d_name;
	return NULL;
}

pid_t dir_next_pid(DIR *dir)
{
	for (const char *name; (name = dir_next(dir));) {
		pid_t pid = (pid_t)strtol(name, NULL, 10);

		if (pid > 0)
			return pid;
	}
	return 0;
}

int dir_is_empty(int parent, const char *name)
{
	AUTO_DIR DIR *dir = dir_open(parent, name, 0);

	if (!dir)
		return -1;
	if (dir_next(dir))
		return 0;
	return errno ? -1 : 1;
}
