/* fsgroup-reference DIR GID: kubelet's algorithm at its plainest, with its system calls.
 *
 * One thread, whole paths, all names of a directory at once, children before their directory, and
 * an lchown and a chmod for every entry. It shares nothing with the engine that it checks. */
#include <dirent.h>
#include <err.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* Returns the entries' paths, each ended by a NUL. Go reads 8 KiB at a time. */
static char *list(const char *path, size_t *size)
{
	_Alignas(struct dirent64) char buffer[8192];
	char *paths = NULL;
	FILE *out = open_memstream(&paths, size);
	int fd = open(path, O_RDONLY | O_CLOEXEC);
	ssize_t length;

	if (!out || fd < 0)
		err(1, "%s", path);
	while ((length = getdents64(fd, buffer, sizeof(buffer))) > 0) {
		for (ssize_t at = 0; at < length;) {
			const struct dirent64 *entry = (const void *)(buffer + at);

			if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
				fprintf(out, "%s/%s%c", path, entry->d_name, '\0');
			at += entry->d_reclen;
		}
	}
	if (length < 0 || fclose(out) != 0)
		err(1, "%s", path);
	close(fd);
	return paths;
}

static void walk(const char *path, gid_t group)
{
	struct stat st;

	if (lstat(path, &st) < 0)
		err(1, "%s", path);
	if (S_ISDIR(st.st_mode)) {
		size_t size;
		char *paths = list(path, &size);

		for (size_t at = 0; at < size; at += strlen(paths + at) + 1)
			walk(paths + at, group);
		free(paths);
	}
	if (lchown(path, (uid_t)-1, group) < 0)
		warn("lchown %s", path);
	if (S_ISLNK(st.st_mode))
		return;
	if (chmod(path, (st.st_mode & 07777) | (S_ISDIR(st.st_mode) ? 02770 : 0660)) < 0)
		warn("chmod %s", path);
}

int main(int argc, char **argv)
{
	if (argc != 3)
		errx(2, "usage: fsgroup-reference DIR GID");
	walk(argv[1], (gid_t)strtoul(argv[2], NULL, 10));
	return 0;
}
