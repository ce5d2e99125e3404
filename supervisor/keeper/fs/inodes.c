#include "supervisor/keeper/fs/inodes.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "supervisor/keeper/fs/threads.h"

enum {
	CACHED_PATHS_MAX = 256,
	CROWD = 32768
};

static struct kept_inode root = { .lookups = 1, .number = FUSE_ROOT_ID, .mode = S_IFDIR };
static void *by_name, *by_number;
static size_t count, crowded_at = CROWD;
static ino_t last_own_number = (ino_t)1 << 62;

/* `in_use` has those that are open, or that could not be found again. `cached` has the others with
 * a descriptor, oldest first. */
static struct inode_list in_use = TAILQ_HEAD_INITIALIZER(in_use);
static struct inode_list cached = TAILQ_HEAD_INITIALIZER(cached);
static size_t cached_count;

struct kept_inode *inode_of(fuse_ino_t id)
{
	/* NOLINTNEXTLINE(performance-no-int-to-ptr) */
	return id == FUSE_ROOT_ID ? &root : (struct kept_inode *)(uintptr_t)id;
}

fuse_ino_t inode_id(const struct kept_inode *inode)
{
	return inode == &root ? FUSE_ROOT_ID : (uintptr_t)inode;
}

static int compare_names(const void *left, const void *right)
{
	const struct kept_inode *a = left, *b = right;

	if (a->parent != b->parent)
		return (uintptr_t)a->parent < (uintptr_t)b->parent ? -1 : 1;
	return strcmp(a->name, b->name);
}

static int compare_numbers(const void *left, const void *right)
{
	const struct kept_inode *a = left, *b = right;

	return (a->number > b->number) - (a->number < b->number);
}

struct kept_inode *inode_find(struct kept_inode *parent, const char *name)
{
	struct kept_inode key = { .parent = parent, .name = (char *)name };
	struct kept_inode **found = tfind(&key, &by_name, compare_names);

	return found ? *found : NULL;
}

static struct kept_inode *find_number(ino_t number)
{
	struct kept_inode key = { .number = number };
	struct kept_inode **found = tfind(&key, &by_number, compare_numbers);

	return found ? *found : NULL;
}

static void move_to(struct kept_inode *inode, struct inode_list *list)
{
	if (inode->list)
		TAILQ_REMOVE(inode->list, inode, entry);
	if (list)
		TAILQ_INSERT_TAIL(list, inode, entry);
	cached_count -= inode->list == &cached;
	cached_count += list == &cached;
	inode->list = list;
}

static void drop_paths(size_t keep)
{
	struct kept_inode *inode = TAILQ_FIRST(&cached), *next;

	for (; inode && cached_count > keep; inode = next) {
		next = TAILQ_NEXT(inode, entry);
		if (inode->holds > 0)
			continue;
		source_fd_drop(&inode->path);
		move_to(inode, NULL);
	}
}

void inode_touch(struct kept_inode *inode)
{
	bool is_open = !LIST_EMPTY(&inode->files);

	if (inode->failed || !(is_open || inode->path))
		move_to(inode, NULL);
	else
		move_to(inode, is_open || !inode->parent ? &in_use : &cached);
	drop_paths(CACHED_PATHS_MAX);
}

void inodes_trim(void)
{
	drop_paths(0);
}

/* Returns the parent that it had. */
static struct kept_inode *unlink_name(struct kept_inode *inode)
{
	struct kept_inode *parent = inode->parent;

	if (!parent)
		return NULL;
	tdelete(inode, &by_name, compare_names);
	parent->children--;
	inode->parent = NULL;
	return parent;
}

static void free_if_unused(struct kept_inode *inode)
{
	while (inode && inode != &root && inode->lookups == 0 && inode->children == 0 &&
	       inode->holds == 0 && LIST_EMPTY(&inode->files)) {
		struct kept_inode *parent = unlink_name(inode);

		if (find_number(inode->number) == inode)
			tdelete(inode, &by_number, compare_numbers);
		source_fd_drop(&inode->path);
		move_to(inode, NULL);
		free(inode->name);
		free(inode);
		count--;
		crowded_at = MIN(crowded_at, count + CROWD);
		inode = parent;
	}
}

void inode_unhold(struct kept_inode *inode)
{
	if (inode)
		inode->holds--;
	free_if_unused(inode);
}

void inode_forget(struct kept_inode *inode, uint64_t lookups)
{
	inode->lookups -= MIN(lookups, inode->lookups);
	free_if_unused(inode);
}

void inode_remove_name(struct kept_inode *inode)
{
	free_if_unused(unlink_name(inode));
	inode_touch(inode);
}

void inode_set_name(struct kept_inode *inode, struct kept_inode *parent, const char *name)
{
	struct kept_inode *other = inode_find(parent, name);
	char *copy = inode->failed ? NULL : strdup(name);

	parent->holds++;
	if (other)
		inode_remove_name(other);
	inode_remove_name(inode);
	if (copy) {
		free(inode->name);
		inode->name = copy;
		inode->parent = parent;
		if (tsearch(inode, &by_name, compare_names))
			parent->children++;
		else
			inode->parent = NULL;
	}
	inode_touch(inode);
	inode_unhold(parent);
}

bool inode_has_same_content(const struct kept_inode *inode, const struct stat *status)
{
	return inode->size == status->st_size && inode->mtime.tv_sec == status->st_mtim.tv_sec &&
	       inode->mtime.tv_nsec == status->st_mtim.tv_nsec;
}

static bool has_type(const struct kept_inode *inode, const struct stat *status)
{
	return ((inode->mode ^ status->st_mode) & S_IFMT) == 0;
}

/* The daemon's own number, unless another file has kept that from an earlier daemon. Programs take
 * two files with one number for the same. */
static ino_t choose_number(const struct stat *status)
{
	const struct kept_inode *other = find_number(status->st_ino);

	if (!other)
		return status->st_ino == root.number ? ++last_own_number : status->st_ino;

	bool has_gone = !other->parent && LIST_EMPTY(&other->files);
	bool is_link = !S_ISDIR(status->st_mode) && status->st_nlink > 1 && !other->failed &&
		       has_type(other, status) && other->source_number == status->st_ino &&
		       (other->source == fs.deaths || inode_has_same_content(other, status));
	return has_gone || is_link ? status->st_ino : ++last_own_number;
}

struct kept_inode *inode_new(struct kept_inode *parent, const char *name, const struct stat *status)
{
	struct kept_inode *inode = malloc(sizeof *inode), *other = inode_find(parent, name);

	if (!inode)
		return NULL;
	if (other)
		inode_remove_name(other);
	*inode = (struct kept_inode){ .holds = 1,
				      .number = choose_number(status),
				      .mode = status->st_mode,
				      .source = fs.deaths };
	if (++count == crowded_at)
		fs_tell_news();
	inode_set_name(inode, parent, name);

	struct kept_inode **numbered = tsearch(inode, &by_number, compare_numbers);
	if (numbered && inode->parent) {
		*numbered = inode;
		return inode;
	}
	inode_unhold(inode);
	return NULL;
}

bool inodes_take_crowded(void)
{
	if (count < crowded_at)
		return false;
	crowded_at = count + CROWD;
	return true;
}

bool inode_bind(struct kept_inode *inode, struct source_fd *path, const struct stat *status)
{
	bool resumes = inode->source != fs.deaths && !LIST_EMPTY(&inode->files);

	if (resumes && !(has_type(inode, status) && inode_has_same_content(inode, status))) {
		inode_fail(inode);
		return false;
	}
	/* Many daemons number a file anew once nobody holds it. */
	if (!has_type(inode, status) || (inode->path && inode->source_number != status->st_ino)) {
		inode_remove_name(inode);
		return false;
	}
	source_fd_drop(&inode->path);
	inode->path = source_fd_ref(path);
	inode->source_number = status->st_ino;
	inode->source = fs.deaths;
	inode_touch(inode);
	return true;
}

void inode_note(struct kept_inode *inode, struct stat *status)
{
	/* The first daemon's number for the root stays. */
	if (inode == &root && root.source_number == 0)
		root.number = root.source_number = status->st_ino ?: FUSE_ROOT_ID;
	/* Most daemons answer for whatever has the name now. Open files must not resume on that. */
	if (!LIST_EMPTY(&inode->files) && inode->source_number != status->st_ino)
		inode_remove_name(inode);
	inode->mode = status->st_mode;
	inode->uid = status->st_uid;
	inode->gid = status->st_gid;
	inode->size = status->st_size;
	inode->mtime = status->st_mtim;
	inode->linked = inode->linked || status->st_nlink > 1;
	status->st_ino = inode->number;
}

/* A long path loses its beginning. One that has lost its name is given by the last that it had. */
static void note_failure(const struct kept_inode *inode)
{
	char path[FAILED_FILE_SIZE] = "", *start = path + sizeof path - 1;
	char *slot = fs.failed_files[fs.failed_count++ % FAILED_FILES_MAX];

	for (; inode && inode != &root && start > path; inode = inode->parent) {
		if (*start)
			*--start = '/';

		size_t length = strlen(inode->name), part = MIN(length, (size_t)(start - path));
		start = memcpy(start - part, inode->name + length - part, part);
	}
	memcpy(slot, start, strlen(start) + 1);
	fs_tell_news();
}

static void drop_descriptors(struct kept_inode *inode)
{
	struct kept_file *file;
	struct lock_owner *owner;

	source_fd_drop(&inode->path);
	LIST_FOREACH(file, &inode->files, entry)
		source_fd_drop(&file->fd);
	LIST_FOREACH(owner, &inode->lock_owners, entry)
		source_fd_drop(&owner->fd);
}

void inode_fail(struct kept_inode *inode)
{
	if (inode->failed)
		return;
	if (!LIST_EMPTY(&inode->files)) {
		note_failure(inode);
		threads_drop_pages(inode);
	}
	inode->failed = true;
	drop_descriptors(inode);
	inode_remove_name(inode);
	fs_wake();
}

static bool is_locked(const struct kept_inode *inode)
{
	const struct kept_file *file;
	const struct lock_owner *owner;

	LIST_FOREACH(file, &inode->files, entry)
		if (file->flocked)
			return true;
	LIST_FOREACH(owner, &inode->lock_owners, entry)
		if (owner->holds)
			return true;
	return false;
}

/* Not even an fsync makes a write safe: some daemons answer it and upload nothing. */
void inodes_detach(void)
{
	struct inode_list used = TAILQ_HEAD_INITIALIZER(used);
	struct kept_inode *inode;

	while ((inode = TAILQ_FIRST(&cached))) {
		source_fd_drop(&inode->path);
		move_to(inode, NULL);
	}
	while ((inode = TAILQ_FIRST(&in_use)))
		move_to(inode, &used);
	while ((inode = TAILQ_FIRST(&used))) {
		drop_descriptors(inode);
		inode->resuming = true;
		if (inode->written || !inode->parent || is_locked(inode))
			inode_fail(inode);
		inode_touch(inode);
	}
}
