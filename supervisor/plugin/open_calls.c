#include "supervisor/plugin/open_calls.h"

#include <string.h>
#include <unistd.h>

#include "nsutil/clock.h"
#include "supervisor/plugin/helpers.h"

/* When a server is down, hundreds of calls may hang, and one report asks about them all. */
enum {
	SEARCH_HOLDS_MS = 200
};

/* All that one run of the plugin was asked for one path, and has not finally answered. */
struct open_call {
	LIST_ENTRY(open_call) entry;
	pid_t plugin;
	int64_t began; /* the first of them, as helpers_now() counts */
	int64_t deadline_ms;
	struct helper helper; /* as the last search found; its pid is 0 if there was none */
	char path[];
};

struct open_calls {
	const struct plugin_process *process;
	int proc_fd;
	int64_t call_timeout_ms;
	LIST_HEAD(, open_call) list;
	pid_t searched_plugin;
	int64_t searched_ms;
};

static void call_drop(struct open_call *call)
{
	LIST_REMOVE(call, entry);
	free(call);
}

/* mount waits for mount.nfs, so the newest of a call's helpers is the one to name. */
static void offer(struct open_call *call, const struct helper *helper)
{
	if (helper->started >= call->began &&
	    (!call->helper.pid || helper->started >= call->helper.started))
		call->helper = *helper;
}

static void offer_tree(struct open_call *call, const struct helpers *helpers, pid_t tree)
{
	for (size_t i = 0; i < helpers->count; i++)
		if (helpers->list[i].tree == tree)
			offer(call, &helpers->list[i]);
}

/* Gives the helper's tree to each call whose path it names. False if it names none. */
static bool assign_by_path(struct open_calls *calls, pid_t plugin, const struct helpers *helpers,
			   const struct helper *helper)
{
	struct helper_arguments arguments;
	struct open_call *call;
	bool names_any = false;

	helper_read_arguments(calls->proc_fd, helper, &arguments);
	LIST_FOREACH(call, &calls->list, entry)
		if (call->plugin == plugin && arguments_name_path(&arguments, call->path)) {
			offer_tree(call, helpers, helper->tree);
			names_any = true;
		}
	explicit_bzero(arguments.words, arguments.size);
	return names_any;
}

/* Sets the helper of each call that this run of the plugin has left open. */
static int search(struct open_calls *calls, pid_t plugin, struct err *e)
{
	struct helpers helpers;
	struct open_call *call;

	if (helpers_find(calls->proc_fd, plugin, &helpers, e) < 0)
		return -1;

	AUTO_FREE struct helper *list = helpers.list;
	AUTO_FREE bool *assigned = err_calloc(helpers.count + 1, e);
	if (!assigned)
		return -1;
	calls->searched_plugin = plugin;
	calls->searched_ms = clock_now_ms();
	LIST_FOREACH(call, &calls->list, entry)
		if (call->plugin == plugin)
			call->helper.pid = 0;
	for (size_t i = 0; i < helpers.count; i++)
		if (assign_by_path(calls, plugin, &helpers, &list[i]))
			for (size_t j = 0; j < helpers.count; j++)
				assigned[j] = assigned[j] || list[j].tree == list[i].tree;
	LIST_FOREACH(call, &calls->list, entry) {
		bool takes_any = call->plugin == plugin && !call->helper.pid &&
				 calls->searched_ms < call->deadline_ms;

		for (size_t i = 0; takes_any && i < helpers.count; i++)
			if (!assigned[i])
				offer(call, &list[i]);
	}
	return 0;
}

static int check_call(struct open_calls *calls, const struct open_call *call, struct err *e)
{
	/* A pid is given out again only when its session is empty. */
	if (getsid(call->plugin) >= 0)
		return 0;
	if (search(calls, call->plugin, e) < 0) {
		e->kind = ERR_PENDING;
		return -1;
	}
	if (!call->helper.pid)
		return 0;
	return err_set(e, ERR_PENDING, 0,
		       "process %d (%s), which the plugin started before it died, is still at work "
		       "for '%s'; wait for it, or end it",
		       call->helper.pid, call->helper.name, call->path);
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

bool open_calls_find_helper(struct open_calls *calls, const char *path, struct helper *helper)
{
	const struct open_call *call = calls ? find_current(calls, path) : NULL;

	if (!call)
		return false;
	if (calls->searched_plugin != call->plugin ||
	    clock_now_ms() - calls->searched_ms > SEARCH_HOLDS_MS)
		search(calls, call->plugin, &(struct err){ 0 });
	*helper = call->helper;
	return helper->pid;
}
