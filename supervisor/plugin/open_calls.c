#include "supervisor/plugin/open_calls.h"

#include <string.h>
#include <unistd.h>

#include "nsutil/clock.h"
#include "supervisor/plugin/helpers.h"

/* All that one run of the plugin was asked for one path, and has not finally answered. */
struct open_call {
	LIST_ENTRY(open_call) entry;
	pid_t plugin;
	int64_t began; /* the first of them, as helpers_now() counts */
	int64_t deadline_ms;
	char path[];
};

struct open_calls {
	const struct plugin_process *process;
	int proc_fd;
	int64_t call_timeout_ms;
	LIST_HEAD(, open_call) list;
};

static void call_drop(struct open_call *call)
{
	LIST_REMOVE(call, entry);
	free(call);
}

static bool tree_names_path(const struct open_calls *calls, const struct helpers *helpers,
			    pid_t tree, const char *path)
{
	for (size_t i = 0; i < helpers->count; i++)
		if (helpers->list[i].tree == tree &&
		    helper_names_path(calls->proc_fd, &helpers->list[i], path))
			return true;
	return false;
}

static bool belongs_to(const struct open_calls *calls, const struct open_call *call,
		       const struct helpers *helpers, const struct helper *helper)
{
	const struct open_call *other;

	if (helper->started < call->began)
		return false;
	if (tree_names_path(calls, helpers, helper->tree, call->path))
		return true;
	if (clock_now_ms() >= call->deadline_ms)
		return false;
	LIST_FOREACH(other, &calls->list, entry)
		if (other->plugin == call->plugin &&
		    tree_names_path(calls, helpers, helper->tree, other->path))
			return false;
	return true;
}

static int check_call(const struct open_calls *calls, const struct open_call *call, struct err *e)
{
	struct helpers helpers;

	/* A pid is given out again only when its session is empty. */
	if (getsid(call->plugin) >= 0)
		return 0;
	if (helpers_find(calls->proc_fd, call->plugin, &helpers, e) < 0) {
		e->kind = ERR_PENDING;
		return -1;
	}

	AUTO_FREE struct helper *list = helpers.list;
	for (size_t i = 0; i < helpers.count; i++)
		if (belongs_to(calls, call, &helpers, &list[i]))
			return err_set(e, ERR_PENDING, 0,
				       "process %d (%s), which the plugin started before it died, "
				       "is still at work for '%s'; wait for it, or end it",
				       list[i].pid, list[i].name, call->path);
	return 0;
}

int open_calls_check(struct open_calls *calls, const char *path, struct err *e)
{
	if (!calls)
		return 0;
	for (struct open_call *call = LIST_FIRST(&calls->list), *next; call; call = next) {
		next = LIST_NEXT(call, entry);
		if (call->plugin == process_pid(calls->process) || strcmp(call->path, path) != 0)
			continue;
		if (check_call(calls, call, e) < 0)
			return -1;
		call_drop(call);
	}
	return 0;
}

static struct open_call *find_current(const struct open_calls *calls, const char *path)
{
	struct open_call *call;

	LIST_FOREACH(call, &calls->list, entry)
		if (call->plugin == process_pid(calls->process) && strcmp(call->path, path) == 0)
			break;
	return call;
}

int open_calls_add(struct open_calls *calls, const char *path, struct err *e)
{
	if (!calls || !process_pid(calls->process))
		return 0;

	struct open_call *call = find_current(calls, path);
	if (!call) {
		size_t size = strlen(path) + 1;

		call = err_calloc(sizeof *call + size, e);
		if (!call)
			return -1;
		call->plugin = process_pid(calls->process);
		call->began = helpers_now();
		memcpy(call->path, path, size);
		LIST_INSERT_HEAD(&calls->list, call, entry);
	}
	call->deadline_ms = clock_now_ms() + calls->call_timeout_ms;
	return 0;
}

void open_calls_remove(struct open_calls *calls, const char *path)
{
	struct open_call *call = calls ? find_current(calls, path) : NULL;

	if (call)
		call_drop(call);
}

struct open_calls *open_calls_new(const struct plugin_process *process, int proc_fd,
				  int64_t call_timeout_ms)
{
	struct open_calls *calls = malloc(sizeof *calls);

	if (calls)
		*calls = (struct open_calls){ .process = process,
					      .proc_fd = proc_fd,
					      .call_timeout_ms = call_timeout_ms };
	return calls;
}

void open_calls_free(struct open_calls *calls)
{
	if (!calls)
		return;
	for (struct open_call *call = LIST_FIRST(&calls->list), *next; call; call = next) {
		next = LIST_NEXT(call, entry);
		free(call);
	}
	free(calls);
}

static bool find_helper_of(const struct open_calls *calls, const struct open_call *call,
			   struct helper *helper)
{
	struct helpers helpers;
	const struct helper *newest = NULL;

	if (helpers_find(calls->proc_fd, call->plugin, &helpers, &(struct err){ 0 }) < 0)
		return false;
	/* mount waits for mount.nfs, which is the one to name. */
	for (const struct helper *each = helpers.list; each < helpers.list + helpers.count; each++)
		if (belongs_to(calls, call, &helpers, each) &&
		    (!newest || each->started >= newest->started))
			newest = each;
	if (newest)
		*helper = *newest;
	free(helpers.list);
	return newest;
}

bool open_calls_find_helper(const struct open_calls *calls, const char *path, struct helper *helper)
{
	const struct open_call *call;

	if (calls)
		LIST_FOREACH(call, &calls->list, entry)
			if (strcmp(call->path, path) == 0 && find_helper_of(calls, call, helper))
				return true;
	return false;
}
