#include "supervisor/state/secret_store.h"

#include <dirent.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <search.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "nsutil/fd.h"
#include "nsutil/path.h"
#include "nsutil/secret.h"

#define NEW_FILE "new"

enum {
	FILE_LIMIT = 64 << 20
};

struct secret_store {
	int dir_fd; /* -1 once it is closed, or if there is nothing to read */
	bool only_read;
	void *read; /* a tree of the names that have been read */
};

/* Asks about the nearest directory that exists, so that a refusal leaves nothing behind. */
static int require_tmpfs(const char *path, struct err *e)
{
	char existing[PATH_MAX];
	struct statfs status;

	snprintf(existing, sizeof existing, "%s", path);
	while (statfs(*existing ? existing : "/", &status) < 0) {
		if (errno != ENOENT || !*existing)
			return err_set(e, ERR_INVALID, errno, "cannot look at '%s'", existing);
		existing[path_parent_length(existing, strlen(existing))] = '\0';
	}
	if (status.f_type != TMPFS_MAGIC)
		return err_set(e, ERR_INVALID, 0,
			       "'%s' is not on a tmpfs, so secrets could reach a disk; give a "
			       "directory on one, such as /run/nssup/secrets, or 'none'",
			       path);
	return 0;
}

/* Any user can take a name in /dev/shm first. */
static int require_own(int dir_fd, const char *name, struct err *e)
{
	struct stat status;

	if (fstatat(dir_fd, name, &status, AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH) == 0 &&
	    status.st_uid != geteuid())
		return err_set(e, ERR_CONFLICT, 0, "it belongs to user %u; remove it",
			       status.st_uid);
	return 0;
}

static int open_own_dir(struct secret_store *store, const char *dir, const char *state_dir,
			struct err *e)
{
	char path[PATH_MAX], name[48];
	struct stat state;

	if (require_own(AT_FDCWD, dir, e) < 0 || path_resolve(path, dir, e) < 0 ||
	    require_tmpfs(path, e) < 0)
		return -1;
	if (stat(state_dir, &state) < 0)
		return store->only_read ? 0 : err_sys(e, "cannot look at '%s'", state_dir);
	snprintf(name, sizeof name, "%jx-%jx", (uintmax_t)state.st_dev, (uintmax_t)state.st_ino);

	size_t length = strlen(path);
	if (!store->only_read &&
	    (path_make_dirs(path, path_parent_length(path, length), 0, 0755, e) < 0 ||
	     path_make_dirs(path, length, 0, 0700, e) < 0))
		return -1;

	AUTO_FD int top = path_open_dir(path, length, NULL, e);
	if (top < 0)
		return store->only_read ? 0 : -1;
	if (require_own(top, "", e) < 0)
		return -1;
	if (!store->only_read && mkdirat(top, name, 0700) < 0 && errno != EEXIST)
		return err_sys(e, "cannot create '%s/%s'", path, name);
	if (require_own(top, name, e) < 0)
		return err_wrap(e, "'%s'", name);
	store->dir_fd = openat(top, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
	if (store->dir_fd < 0 && !store->only_read)
		return err_sys(e, "cannot open '%s/%s'", path, name);
	return 0;
}

struct secret_store *secret_store_open(const char *dir, const char *state_dir, bool only_read,
				       struct err *e)
{
	struct secret_store *store = err_calloc(sizeof *store, e);

	if (!store)
		return NULL;
	*store = (struct secret_store){ .dir_fd = -1, .only_read = only_read };
	if (open_own_dir(store, dir, state_dir, e) == 0)
		return store;
	err_prepend(e, "--secret-store '%s'", dir);
	secret_store_free(store);
	return NULL;
}

void secret_store_close(struct secret_store *store)
{
	if (store)
		fd_close(&store->dir_fd);
}

void secret_store_free(struct secret_store *store)
{
	secret_store_close(store);
	if (store)
		tdestroy(store->read, free);
	free(store);
}

static int compare_names(const void *a, const void *b)
{
	return strcmp(a, b);
}

static int note_read(struct secret_store *store, const char *name, struct err *e)
{
	char *copy = strdup(name);
	char **node = copy ? tsearch(copy, &store->read, compare_names) : NULL;

	if (!node || *node != copy)
		free(copy);
	return node ? 0 : err_nomem(e);
}

int secret_store_read(struct secret_store *store, struct stored_secret *file,
		      struct wire_buffer *out, struct err *e)
{
	size_t size;

	if (store->dir_fd < 0)
		return 0;

	char *content = file_read(store->dir_fd, file->name, FILE_LIMIT, &size, e);
	if (!content)
		return e->sys == ENOENT ? 0 : -1;

	int result = wire_buffer_set(out, WIRE_SPAN(content, size));
	secret_free(content);
	file->store = store;
	return result < 0 ? err_nomem(e) : note_read(store, file->name, e);
}

static bool is_writable(const struct secret_store *store)
{
	return store && store->dir_fd >= 0 && !store->only_read;
}

int secret_store_write(struct secret_store *store, struct stored_secret *file,
		       struct wire_span content, struct err *e)
{
	if (!is_writable(store))
		return 0;

	AUTO_FD int fd = openat(store->dir_fd, NEW_FILE,
				O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0600);
	if (fd >= 0 && fd_write_all(fd, content.data, content.size) == 0 &&
	    renameat(store->dir_fd, NEW_FILE, store->dir_fd, file->name) == 0) {
		file->store = store;
		return 0;
	}
	(void)err_sys(e, "cannot write to --secret-store");
	unlinkat(store->dir_fd, NEW_FILE, 0);
	stored_secret_remove(file);
	return -1;
}

void secret_store_remove_unread(struct secret_store *store)
{
	struct dirent **entries = NULL;
	int count = is_writable(store) ? scandirat(store->dir_fd, ".", &entries, NULL, NULL) : 0;

	for (int i = 0; i < count; i++) {
		if (!tfind(entries[i]->d_name, &store->read, compare_names))
			unlinkat(store->dir_fd, entries[i]->d_name, 0);
		free(entries[i]);
	}
	free(entries);
	tdestroy(store->read, free);
	store->read = NULL;
}

void stored_secret_remove(struct stored_secret *file)
{
	if (is_writable(file->store))
		unlinkat(file->store->dir_fd, file->name, 0);
	file->store = NULL;
}
