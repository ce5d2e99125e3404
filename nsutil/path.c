#include "nsutil/path.h"

#include <fcntl.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "nsutil/fault.h"
#include "nsutil/fd.h"

int path_clean(char out[PATH_MAX], const char *text, size_t length, struct err *e)
{
	size_t used = 0;

	if (length >= PATH_MAX)
		return err_set(e, ERR_INVALID, 0, "it is longer than %d bytes", PATH_MAX - 1);
	if (length == 0 || text[0] != '/')
		return err_set(e, ERR_INVALID, 0, "it is not absolute");
	if (memchr(text, '\0', length))
		return err_set(e, ERR_INVALID, 0, "it holds a NUL byte");

	for (size_t start = 1, end; start < length; start = end + 1) {
		const char *slash = memchr(text + start, '/', length - start);

		end = slash ? (size_t)(slash - text) : length;
		size_t size = end - start;
		if (size == 0 || (size == 1 && text[start] == '.'))
			continue;
		if (size == 2 && memcmp(text + start, "..", 2) == 0)
			return err_set(e, ERR_INVALID, 0, "it holds '..'");
		if (size > NAME_MAX)
			return err_set(e, ERR_INVALID, 0, "a name in it is longer than %d bytes",
				       NAME_MAX);
		memmove(out + used, text + start - 1, size + 1);
		used += size + 1;
	}
	if (used == 0)
		out[used++] = '/';
	out[used] = '\0';
	return 0;
}

const char *path_below(const char *dir, const char *path)
{
	if (strcmp(dir, "/") == 0)
		return path[1] ? path : "";

	size_t length = strlen(dir);
	if (strncmp(dir, path, length) != 0 || (path[length] && path[length] != '/'))
		return NULL;
	return path + length;
}

bool path_overlaps(const char *a, const char *b)
{
	return path_below(a, b) || path_below(b, a);
}

size_t path_parent_length(const char *path, size_t length)
{
	const char *slash = memrchr(path, '/', length);

	return slash ? (size_t)(slash - path) : 0;
}

const char *path_last_name(const char *path)
{
	return path + path_parent_length(path, strlen(path)) + 1;
}

bool path_join(char out[PATH_MAX], const char *dir, const char *below)
{
	return snprintf(out, PATH_MAX, "%s%s", dir[1] || !*below ? dir : "", below) < PATH_MAX;
}

int path_resolve(char out[PATH_MAX], const char *path, struct err *e)
{
	char head[PATH_MAX], resolved[PATH_MAX], joined[2 * PATH_MAX];
	size_t length = strlen(path);

	if (length >= PATH_MAX)
		return err_set(e, ERR_INVALID, ENAMETOOLONG, "cannot resolve '%s'", path);
	for (;;) {
		snprintf(head, sizeof head, "%.*s", (int)length, path);
		if (realpath(length ? head : (path[0] == '/' ? "/" : "."), resolved))
			break;
		if (errno != ENOENT || length == 0)
			return err_sys(e, "cannot resolve '%s'", path);
		length = path_parent_length(path, length);
	}
	snprintf(joined, sizeof joined, "%s/%s", resolved, path + length);
	if (path_clean(out, joined, strlen(joined), e) < 0)
		return err_wrap(e, "cannot resolve '%s'", path);
	return 0;
}

static int open_step(int dir, const char *name)
{
	return openat(dir, name, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
}

static int make_step(int dir, const char *name, mode_t mode)
{
	CRASH_POINT("mkdir.before");
	if (FAULT_INJECTED("mkdir") || (mkdirat(dir, name, mode) < 0 && errno != EEXIST))
		return -1;
	CRASH_POINT("mkdir.after");
	return open_step(dir, name);
}

static int explain_step(int dir, const char *name, const char *path, size_t length, struct err *e)
{
	char link[1];

	if (errno != ENOTDIR && errno != ELOOP)
		return err_set(e, errno == ENOSPC ? ERR_NO_SPACE : ERR_INTERNAL, errno,
			       "cannot reach '%.*s'", (int)length, path);
	return err_set(e, ERR_INVALID, 0, "'%.*s' is %s", (int)length, path,
		       readlinkat(dir, name, link, sizeof link) >= 0 ? "a symbolic link"
								     : "not a directory");
}

static int walk(const char *path, size_t length, size_t existing, mode_t mode, size_t *reached,
		struct err *e)
{
	AUTO_FD int dir = open_step(AT_FDCWD, "/");

	*reached = 0;
	if (dir < 0)
		return err_sys(e, "cannot open '/'");
	while (*reached + 1 < length) {
		char name[NAME_MAX + 1];
		size_t size = strcspn(path + *reached + 1, "/");
		size_t end = *reached + 1 + size;

		if (size > NAME_MAX)
			return err_set(e, ERR_INVALID, ENAMETOOLONG, "cannot open '%s'", path);
		snprintf(name, sizeof name, "%.*s", (int)size, path + *reached + 1);

		int next = open_step(dir, name);
		if (next < 0 && errno == ENOENT && end > existing)
			next = make_step(dir, name, mode);
		if (next < 0)
			return explain_step(dir, name, path, end, e);
		fd_close(&dir);
		dir = next;
		*reached = end;
	}
	return fd_take(&dir);
}

int path_open_dir(const char *path, size_t length, size_t *reached, struct err *e)
{
	size_t ignored;

	return walk(path, length, length, 0, reached ? reached : &ignored, e);
}

int path_open_parent(const char *path, struct err *e)
{
	return path_open_dir(path, path_parent_length(path, strlen(path)), NULL, e);
}

int path_open_in_root(int root_fd, const char *path, int flags)
{
	struct open_how how = { .flags = flags | O_CLOEXEC,
				.resolve = RESOLVE_IN_ROOT | RESOLVE_NO_MAGICLINKS };

	return (int)syscall(SYS_openat2, root_fd, path, &how, sizeof how);
}

bool path_same_file(int dir, const char *name, int other_dir, const char *other_name)
{
	struct stat a, b;

	return fstatat(dir, name, &a, AT_EMPTY_PATH) == 0 &&
	       fstatat(other_dir, other_name, &b, AT_EMPTY_PATH) == 0 && a.st_dev == b.st_dev &&
	       a.st_ino == b.st_ino;
}

int path_make_dirs(const char *path, size_t length, size_t existing, mode_t mode, struct err *e)
{
	size_t reached;
	AUTO_FD int dir = walk(path, length, existing, mode, &reached, e);

	return dir < 0 ? err_wrap(e, "cannot create '%.*s'", (int)length, path) : 0;
}

int path_remove_dir(const char *path, struct err *e)
{
	AUTO_FD int parent = path_open_parent(path, e);

	if (parent < 0)
		return e->sys == ENOENT ? 0 : -1;
	CRASH_POINT("rmdir.before");
	if (FAULT_INJECTED("rmdir") ||
	    (unlinkat(parent, path_last_name(path), AT_REMOVEDIR) < 0 && errno != ENOENT))
		return err_sys(e, "cannot remove '%s'", path);
	CRASH_POINT("rmdir.after");
	return 0;
}
