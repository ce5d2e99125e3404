#include "supervisor/recovery/holder_search.h"

#include "nsutil/fd.h"

struct held_mounts {
	unsigned users;
	size_t size;
	char *bytes;
};

static void release(struct held_mounts *found)
{
	if (!found || --found->users > 0)
		return;
	free(found->bytes);
	free(found);
}

static struct held_mounts *read_result(const struct job_result *result, struct err *e)
{
	if (result->status != JOB_DONE) {
		*e = result->err;
		return NULL;
	}

	AUTO_FD int file = result->fd;
	struct held_mounts *found = err_calloc(sizeof *found, e);
	if (!found)
		return NULL;
	found->users = 1;
	found->bytes = fd_read_all(file, INT_MAX, &found->size, e);
	if (found->bytes)
		return found;
	release(found);
	return NULL;
}

static void hand_out(struct node *node, struct held_mounts *found, const struct err *failure)
{
	for (struct holder_search *search = LIST_FIRST(&node->holder_searches), *next; search;
	     search = next) {
		next = LIST_NEXT(search, entry);
		if (search->stage != SEARCH_RUNNING)
			continue;
		holder_search_end(search);
		search->found = found;
		if (found)
			found->users++;
		else
			search->op->err = *failure;
		op_resume(search->op);
	}
}

static task_fn on_result;

static void submit(struct node *node)
{
	struct job job = { .kind = JOB_HOLDERS, .path = "/proc" };
	struct holder_search *search;
	struct err e;

	if (node->searching_holders || LIST_EMPTY(&node->holder_searches))
		return;
	LIST_FOREACH(search, &node->holder_searches, entry) {
		search->stage = SEARCH_RUNNING;
		for (size_t i = 0; i < sizeof job.devices.bits; i++)
			job.devices.bits[i] |= search->devices.bits[i];
	}
	node->searching_holders = pool_submit(node->pool, "", &job, on_result, node);
	if (!node->searching_holders) {
		(void)err_nomem(&e);
		hand_out(node, NULL, &e);
	}
}

static void on_result(void *arg, const struct job_result *result)
{
	struct node *node = arg;
	struct err e;
	struct held_mounts *found = read_result(result, &e);

	node->searching_holders = false;
	hand_out(node, found, &e);
	release(found);
	submit(node);
}

int holder_search_start(struct holder_search *search)
{
	struct node *node = search->op->node;

	search->stage = SEARCH_WAITING;
	LIST_INSERT_HEAD(&node->holder_searches, search, entry);
	submit(node);
	return op_suspend(search->op);
}

bool holder_search_succeeded(const struct holder_search *search)
{
	return search->found;
}

const struct held_mount *holder_search_next(const struct holder_search *search,
					    const struct held_mount *previous)
{
	const struct held_mounts *found = search->found;
	const char *next = previous ? (const char *)previous + previous->size : found->bytes;

	return next < found->bytes + found->size ? (const void *)next : NULL;
}

void holder_search_end(struct holder_search *search)
{
	if (search->stage != SEARCH_IDLE)
		LIST_REMOVE(search, entry);
	search->stage = SEARCH_IDLE;
	release(search->found);
	search->found = NULL;
}
