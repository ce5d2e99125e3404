#include "nsutil/own/walk.h"

#include <sys/param.h>

#include "nsutil/fd.h"
#include "nsutil/own/deep.h"
#include "nsutil/own/queue.h"
#include "nsutil/own/thread_pool.h"

enum {
	SMALL_BATCH = 32 << 10,
	LARGE_BATCH = 512 << 10, /* times the walk's scale */
	LARGE_BATCHES_IN_ALL = 12,
	SHORTEST_ENTRY = 24
};

/* An open directory. Any number of threads take batches from it; the last one changes it. */
struct directory {
	int fd;
	bool is_root;
	atomic_uint users;
	pthread_mutex_t lock; /* for reading, and the fields below */
	size_t bytes_read;
	bool at_end;
};

struct batch {
	char *bytes;
	const struct dirent64 **entries;
	size_t count;
	bool in_use;
};

struct own_walk {
	struct own_job *job;
	unsigned levels;
	size_t scale;
	struct own_queue queue;
	pthread_mutex_t deep_lock; /* the memory budget has room for one deep walk */
};

struct walker {
	struct own_walk *walk;
	struct own_visitor *visitor;
	struct batch small[OWN_MAX_LEVELS], large;
};

static struct directory *directory_new(int fd)
{
	struct directory *directory = malloc(sizeof(*directory));

	if (directory)
		*directory = (struct directory){ .fd = fd,
						 .users = 1,
						 .lock = PTHREAD_MUTEX_INITIALIZER };
	return directory;
}

static void directory_release(struct own_visitor *visitor, struct directory *directory)
{
	if (--directory->users > 0)
		return;
	if (!directory->is_root)
		own_visit_listed(visitor, directory->fd);
	fd_close(&directory->fd);
	free(directory);
}

static bool batch_allocate(struct batch *batch, size_t size)
{
	if (!batch->bytes)
		batch->bytes = malloc(size);
	if (!batch->entries)
		batch->entries = malloc(size / SHORTEST_ENTRY * sizeof(void *));
	return batch->bytes && batch->entries;
}

static void batch_free(struct batch *batch)
{
	free(batch->bytes);
	free(batch->entries);
}

/* Reads until the batch is full or the directory ends. The caller holds the lock. */
static void batch_fill(struct batch *batch, size_t size, struct own_visitor *visitor,
		       struct directory *directory)
{
	size_t used = 0;

	while (!directory->at_end && size - used >= sizeof(struct dirent64)) {
		size_t length =
			own_visit_read(visitor, directory->fd, batch->bytes + used, size - used);

		used += length;
		directory->at_end = length == 0 || own_stopped(visitor);
	}
	directory->bytes_read += used;

	batch->count = 0;
	for (size_t at = 0; at < used;) {
		const struct dirent64 *entry = (const void *)(batch->bytes + at);

		batch->entries[batch->count++] = entry;
		at += entry->d_reclen;
	}
}

/* Batches grow with the directory, since the last must not keep the other threads waiting. ext4
 * lists in hash order, and its journal writes a block of inodes anew for each batch that meets it.
 */
static struct batch *read_batch(struct walker *walker, struct directory *directory, unsigned level,
				bool *has_more)
{
	struct batch *batch = &walker->large;
	size_t scale = walker->walk->scale;

	pthread_mutex_lock(&directory->lock);
	size_t size = MIN(directory->bytes_read / 2, LARGE_BATCH) * scale;
	if (size <= SMALL_BATCH || batch->in_use || !batch_allocate(batch, LARGE_BATCH * scale)) {
		size = SMALL_BATCH;
		batch = &walker->small[level];
	}
	if (batch_allocate(batch, size)) {
		batch_fill(batch, size, walker->visitor, directory);
	} else {
		own_visit_fail(walker->visitor, "list", directory->fd, "", "out of memory");
		directory->at_end = true;
	}
	*has_more = !directory->at_end;
	pthread_mutex_unlock(&directory->lock);
	return batch;
}

static int by_inode(const void *left, const void *right)
{
	ino64_t a = (*(const struct dirent64 *const *)left)->d_ino;
	ino64_t b = (*(const struct dirent64 *const *)right)->d_ino;

	return (a > b) - (a < b);
}

static void list(struct walker *walker, struct directory *directory, unsigned level);

/* Takes `fd`, and gives it to another thread or walks it. */
static void descend(struct walker *walker, int fd, unsigned level)
{
	struct own_walk *walk = walker->walk;
	struct directory *directory = directory_new(fd);

	if (directory && own_queue_offer(&walk->queue, directory))
		return;
	if (directory && level < walk->levels) {
		list(walker, directory, level);
		directory_release(walker->visitor, directory);
		return;
	}
	free(directory);
	pthread_mutex_lock(&walk->deep_lock);
	own_walk_deep(walker->visitor, fd);
	pthread_mutex_unlock(&walk->deep_lock);
}

static void share_directory(struct own_walk *walk, struct directory *directory)
{
	directory->users++;
	if (!own_queue_offer(&walk->queue, directory))
		directory->users--;
}

static void list(struct walker *walker, struct directory *directory, unsigned level)
{
	struct own_visitor *visitor = walker->visitor;
	bool has_more = true;

	while (has_more && !own_stopped(visitor)) {
		struct batch *batch = read_batch(walker, directory, level, &has_more);

		if (has_more)
			share_directory(walker->walk, directory);
		if (batch->count > 1)
			qsort(batch->entries, batch->count, sizeof(void *), by_inode);

		batch->in_use = true;
		for (size_t i = 0; i < batch->count && !own_stopped(visitor); i++) {
			int child = own_visit(visitor, directory->fd, batch->entries[i]);

			if (child >= 0)
				descend(walker, child, level + 1);
		}
		batch->in_use = false;
	}
}

static void work(void *context, unsigned index)
{
	struct own_walk *walk = context;
	struct walker walker = { .walk = walk, .visitor = &walk->job->visitors[index] };
	struct directory *directory;

	while ((directory = own_queue_take(&walk->queue))) {
		list(&walker, directory, 0);
		directory_release(walker.visitor, directory);
		own_queue_done(&walk->queue);
	}
	for (size_t i = 0; i < ARRAY_SIZE(walker.small); i++)
		batch_free(&walker.small[i]);
	batch_free(&walker.large);
}

_Static_assert((int)LARGE_BATCHES_IN_ALL >= (int)OWN_MAX_THREADS,
	       "each thread needs a large batch");

int own_walk(struct own_job *job, int root_fd, const struct own_budget *budget, struct err *e)
{
	struct own_walk walk = { .job = job,
				 .levels = budget->levels,
				 .scale = LARGE_BATCHES_IN_ALL / budget->threads,
				 .deep_lock = PTHREAD_MUTEX_INITIALIZER };
	struct own_thread_pool pool = { budget->threads, work, &walk, job };

	AUTO_FD int fd = own_open_directory(root_fd);
	if (fd < 0)
		return err_sys(e, "cannot open the directory");
	struct directory *root = directory_new(fd);
	if (!root)
		return err_nomem(e);
	fd_take(&fd);
	root->is_root = true;

	own_queue_init(&walk.queue, budget->threads);
	own_queue_offer(&walk.queue, root);
	if (own_thread_pool_run(&pool, e) == 0)
		return 0;
	directory_release(NULL, root);
	return -1;
}
