#include "supervisor/cli/show.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "nsutil/text.h"
#include "supervisor/tools/table.h"
#include "supervisor/worker/json.h"

static const char *text_of(json_t *object, const char *key, const char *otherwise)
{
	return object_string(object, key) ?: otherwise;
}

static long long number_of(json_t *object, const char *key)
{
	return json_integer_value(json_object_get(object, key));
}

static const char *label_of(json_t *volume)
{
	return text_of(volume, "name", text_of(volume, "id", "-"));
}

void show_plugin(json_t *status, const char *state_dir)
{
	json_t *plugin = json_object_get(status, "plugin");
	char line[1024];

	if (!object_flag(status, "running"))
		snprintf(line, sizeof line, "no supervisor is running on '%s'", state_dir);
	else if (number_of(plugin, "pid") > 0)
		snprintf(line, sizeof line, "%s, pid %lld, %lld restarts",
			 object_flag(plugin, "ready") ? "ready" : "not ready",
			 number_of(plugin, "pid"), number_of(plugin, "restarts"));
	else
		snprintf(line, sizeof line, "%s, %lld restarts",
			 object_flag(plugin, "ready") ? "ready" : "not running",
			 number_of(plugin, "restarts"));
	table_note(text_of(plugin, "name", "plugin"), line);
	if (object_flag(status, "checkpoint_damaged"))
		table_note("checkpoint",
			   "was found damaged; some volumes may be unlisted until their next call");
	if (text_of(status, "checkpoint_error", NULL)) {
		table_note("checkpoint", text_of(status, "checkpoint_error", NULL));
		table_note("checkpoint",
			   "new work is refused; teardown and heals go on, unrecorded");
	}
	if (text_of(status, "socket_error", NULL))
		table_note("socket", text_of(status, "socket_error", NULL));
	if (text_of(status, "worker_error", NULL))
		table_note("workers", text_of(status, "worker_error", NULL));
	putchar('\n');
}

static json_t *describe_mounts(json_t *mounts)
{
	json_t *first = json_array_get(mounts, 0);
	char layers[32] = "";

	if (!first)
		return json_string("unmounted");
	if (number_of(first, "layers") > 1)
		snprintf(layers, sizeof layers, " x%lld", number_of(first, "layers"));
	return json_sprintf("%s %s%s%s", text_of(first, "fs_type", "-"),
			    text_of(first, "device", "-"),
			    object_flag(first, "read_only") ? " ro" : "", layers);
}

static void add_rows(json_t *rows, json_t *volume)
{
	json_t *paths = json_object_get(volume, "paths");

	for (size_t i = 0; i == 0 || i < json_array_size(paths); i++) {
		json_t *path = json_array_get(paths, i), *row = json_copy(path ? path : volume);

		json_object_set_new(row, "volume", json_string(label_of(volume)));
		if (path)
			json_object_set_new(row, "kernel",
					    describe_mounts(json_object_get(path, "mounts")));
		json_array_append_new(rows, row);
	}
}

static void show_stranded(json_t *volume)
{
	char line[512];
	json_t *holder;
	size_t i;

	json_array_foreach(json_object_get(volume, "needs_restart"), i, holder) {
		if (number_of(holder, "pid") == 0)
			snprintf(line, sizeof line,
				 "kubelet's bind at '%s' is dead: delete its pod",
				 text_of(holder, "path", ""));
		else
			snprintf(line, sizeof line,
				 "process %lld (container '%s') needs a restart for its '%s'",
				 number_of(holder, "pid"), text_of(holder, "container", ""),
				 text_of(holder, "path", ""));
		table_note(label_of(volume), line);
	}
}

static void show_trouble(json_t *volume, json_t *path)
{
	char line[PATH_MAX + 400];
	json_t *user;
	size_t i;

	snprintf(line, sizeof line, "the mount at '%s' %s; %s", text_of(path, "path", ""),
		 text_of(path, "description", ""), text_of(path, "remedy", ""));
	if (text_of(path, "cause", NULL))
		table_note(label_of(volume), line);
	json_array_foreach(json_object_get(path, "held_by"), i, user) {
		snprintf(line, sizeof line, "'%s' is held by process %lld (%s, container '%s')",
			 text_of(path, "path", ""), number_of(user, "pid"),
			 text_of(user, "command", ""), text_of(user, "container", ""));
		table_note(label_of(volume), line);
	}
}

static void show_calls(json_t *volume)
{
	char line[PATH_MAX + 400];
	json_t *call;
	size_t i;

	json_array_foreach(json_object_get(volume, "calls"), i, call) {
		json_t *helper = json_object_get(call, "helper");
		snprintf(line, sizeof line, "%s at '%s' %s for %lld s", text_of(call, "method", ""),
			 text_of(call, "path", "-"),
			 object_flag(call, "hung") ? "has hung" : "has been running",
			 number_of(call, "seconds"));
		if (json_is_object(helper))
			text_append(line, sizeof line, "; ",
				    "it waits for %s (process %lld): let that finish if it is "
				    "checking or formatting a disk, and else end it",
				    text_of(helper, "command", ""), number_of(helper, "pid"));
		table_note(label_of(volume), line);
	}
}

static void show_warnings(json_t *volume, json_t *path)
{
	char line[8192];
	json_t *warning;
	size_t i;

	json_array_foreach(json_object_get(path, "warnings"), i, warning) {
		snprintf(line, sizeof line, "warning for '%s': %s", text_of(path, "path", "-"),
			 json_string_value(warning) ?: "");
		table_note(label_of(volume), line);
	}
}

static void show_map(json_t *volume, json_t *path, const char *key, const char *what)
{
	json_t *swap = json_object_get(path, key);
	char line[8192];

	snprintf(line, sizeof line, "ownership by map at '%s': %s %lld shows as %lld",
		 text_of(path, "path", "-"), what, number_of(swap, "on_disk"),
		 number_of(swap, "shown"));
	if (json_is_object(swap))
		table_note(label_of(volume), line);
}

static void show_keeper(json_t *volume, json_t *path)
{
	json_t *keeper = json_object_get(path, "keeper"), *file;
	char line[8192];
	size_t i;

	if (!json_is_object(keeper))
		return;
	snprintf(line, sizeof line,
		 "the keeper of '%s' is %s; daemons that have died: %lld; open files that have "
		 "failed: %lld",
		 text_of(path, "path", "-"), text_of(keeper, "state", "-"),
		 number_of(keeper, "daemon_deaths"), number_of(keeper, "failed_count"));
	table_note(label_of(volume), line);
	json_array_foreach(json_object_get(keeper, "failed_files"), i, file) {
		snprintf(line, sizeof line, "failed while it was open: '%s'",
			 json_string_value(file) ?: "");
		table_note(label_of(volume), line);
	}
}

static void show_notes(json_t *volume)
{
	char line[1200];
	json_t *path;
	size_t i;

	if (object_flag(volume, "needs_secrets"))
		table_note(label_of(volume),
			   "nssup does not have its secrets, so it cannot mount it again by "
			   "itself; name it to 'nssup recover' with --secrets FILE when it must");
	json_array_foreach(json_object_get(volume, "paths"), i, path) {
		json_t *walk = json_object_get(path, "pending_ownership");

		snprintf(line, sizeof line, "ownership is %s: %lld entries seen, %lld changed",
			 object_flag(walk, "running") ? "being applied" : "pending",
			 number_of(walk, "seen"), number_of(walk, "changed"));
		if (json_is_object(walk))
			table_note(label_of(volume), line);
		show_map(volume, path, "mapped_owner", "user");
		show_map(volume, path, "mapped_group", "group");
		show_trouble(volume, path);
		show_warnings(volume, path);
		show_keeper(volume, path);
	}
	show_calls(volume);
	show_stranded(volume);
	snprintf(line, sizeof line, "last error: %s", text_of(volume, "last_error", ""));
	if (text_of(volume, "last_error", NULL))
		table_note(label_of(volume), line);
}

void show_volumes(json_t *volumes)
{
	static const struct column columns[] = { { "VOLUME", "volume" }, { "STATE", "state" },
						 { "HEALTH", "health" }, { "KERNEL", "kernel" },
						 { "PATH", "path" },     { NULL, NULL } };
	json_auto_t *rows = json_array();
	json_t *volume;
	size_t i;

	if (json_array_size(volumes) == 0) {
		puts("no volumes");
		return;
	}
	json_array_foreach(volumes, i, volume)
		add_rows(rows, volume);
	table_print(columns, rows);
	json_array_foreach(volumes, i, volume)
		show_notes(volume);
}

/* The rows with this result, each with its reason. */
static void show_results(json_t *report, const char *result)
{
	char line[8192];
	json_t *row;
	size_t i;

	json_array_foreach(json_object_get(report, "steps"), i, row) {
		const char *reason = text_of(row, "reason", NULL),
			   *path = text_of(row, "path", NULL);

		if (strcmp(text_of(row, "result", ""), result) != 0)
			continue;
		snprintf(line, sizeof line, "%s%s%s: %s%s%s", text_of(row, "step", "-"),
			 path ? " at " : "", path ? path : "", result, reason ? ": " : "",
			 reason ? reason : "");
		table_note(text_of(row, "volume", "-"), line);
	}
}

void show_plan(json_t *plan, bool prune)
{
	static const struct column steps[] = { { "VOLUME", "volume" }, { "RECORDED", "state" },
					       { "KERNEL", "kernel" }, { "STEP", "step" },
					       { "PATH", "path" },     { NULL, NULL } };
	static const struct column orphans[] = {
		{ "ORPHAN", "kind" }, { "VOLUME", "volume" }, { "PATH", "path" }, { NULL, NULL }
	};

	json_t *row;
	size_t i;

	if (json_array_size(json_object_get(plan, "steps")) > 0)
		table_print(steps, json_object_get(plan, "steps"));
	else
		puts("no volumes");
	if (json_array_size(json_object_get(plan, "orphans")) > 0) {
		putchar('\n');
		table_print(orphans, json_object_get(plan, "orphans"));
		printf("--prune %s the directories that are empty; mounts are left alone\n",
		       prune ? "removes" : "would remove");
	}
	json_array_foreach(json_object_get(plan, "steps"), i, row)
		if (strcmp(text_of(row, "result", ""), "planned") == 0 &&
		    text_of(row, "reason", NULL))
			table_note(text_of(row, "volume", "-"), text_of(row, "reason", NULL));
	putchar('\n');
}

static bool is_listed(json_t *array, json_t *item)
{
	for (size_t i = 0; i < json_array_size(array); i++)
		if (json_equal(json_array_get(array, i), item))
			return true;
	return false;
}

void show_outcome(json_t *plan, json_t *outcome)
{
	size_t i, unhealthy = 0;
	json_t *item;

	show_results(outcome, "done");
	json_array_foreach(json_object_get(plan, "orphans"), i, item)
		if (!is_listed(json_object_get(outcome, "orphans"), item))
			table_note(text_of(item, "path", "-"), "no longer an orphan");
	show_results(outcome, "waiting");
	show_results(outcome, "failed");
	json_array_foreach(json_object_get(outcome, "volumes"), i, item) {
		show_stranded(item);
		unhealthy += object_flag(item, "needs_attention");
	}
	if (object_flag(outcome, "dry_run"))
		puts("dry run: nothing was changed");
	if (object_flag(outcome, "healthy"))
		puts("everything is healthy");
	else if (unhealthy > 0)
		printf("%zu %s attention\n", unhealthy,
		       unhealthy == 1 ? "volume needs" : "volumes need");
}
