#include <stdio.h>
#include <string.h>
#include <sys/statvfs.h>

#include "nsutil/path.h"
#include "supervisor/cli/command.h"
#include "supervisor/tools/flexvolume/driver.h"
#include "supervisor/tools/flexvolume/layout.h"
#include "supervisor/tools/table.h"
#include "supervisor/worker/json.h"

struct flexvolume_request {
	const struct settings *settings;
	char **operands; /* after the verb */
	struct layout layout;
	struct kube_value dir; /* --dir, else the variable, else the one in use */
	bool dir_is_given;
};

static void add_row(json_t *rows, const char *user, const struct kube_value *dir)
{
	json_array_append_new(rows, json_pack("{s:s, s:o, s:o}", "user", user, "path",
					      report_text(*dir->path ? dir->path : NULL), "source",
					      report_text(dir->source)));
}

static int check(const struct flexvolume_request *request, struct err *e)
{
	static const struct column columns[] = {
		{ "USED BY", "user" }, { "DIRECTORY", "path" }, { "FROM", "source" }, { NULL, NULL }
	};
	const struct layout *layout = &request->layout;
	AUTO_FINDINGS struct findings findings = { 0 };
	json_auto_t *report = json_pack("{s:[]}", "directories");
	json_t *rows = json_object_get(report, "directories");

	if (!report)
		return err_nomem(e);
	if (request->dir_is_given || !layout->kubelet.found)
		add_row(rows, "nssup", &request->dir);
	if (layout->kubelet.found)
		add_row(rows, "kubelet", layout_in_use(layout));
	else if (!request->dir_is_given)
		log_info("found no kubelet on this node, so its default directory is checked");
	if (layout->manager.kind != MANAGER_ABSENT)
		add_row(rows, "kube-controller-manager", &layout->manager.host);
	layout_check(layout, request->dir_is_given ? request->dir.path : NULL, &findings);
	if (!request->settings->json)
		table_print(columns, rows);
	return findings_print(&findings, request->settings->json ? report : NULL, e);
}

/* Where a driver for the chosen directory goes instead, or NULL. */
static const char *fallback_of(const struct flexvolume_request *request)
{
	const char *dir = request->dir.path;

	return (dir_mount_flags(dir) & ST_RDONLY) && strcmp(dir, FLEXVOLUME_FALLBACK_DIR) != 0
		       ? FLEXVOLUME_FALLBACK_DIR
		       : NULL;
}

static int print_result(const struct flexvolume_request *request, const char *done, const char *dir,
			const struct driver_name *name, const char *advice, struct err *e)
{
	char path[PATH_MAX + 2 * sizeof *name];

	snprintf(path, sizeof path, "%s/%s/%s", dir, name->dir, name->file);
	if (!request->settings->json) {
		table_note(done, path);
		if (*advice)
			table_note("for Kubernetes to find it", advice);
		return 0;
	}

	json_auto_t *result =
		json_pack("{s:s, s:o, s:o}", "result", done, "path", report_text(path), "remedy",
			  report_text(*advice ? advice : NULL));
	if (!result)
		return err_nomem(e);
	print_json(result);
	return 0;
}

static int install(const struct flexvolume_request *request, struct err *e)
{
	const char *fallback = fallback_of(request), *dir = fallback ?: request->dir.path;
	char advice[LAYOUT_ADVICE_SIZE] = "";
	struct driver_name name;

	if (driver_name_parse(&name, request->operands[0], e) < 0)
		return -1;
	if (dir_mount_flags(dir) & ST_NOEXEC)
		return err_set(
			e, ERR_STATE, 0,
			"'%s' is on a noexec mount, so no driver can run there; 'nssup flexvolume "
			"check' names the settings to change",
			dir);
	if (fallback)
		log_warn("'%s' is read-only, so the driver goes to '%s'", request->dir.path, dir);
	if (driver_install(dir, &name, request->operands[1], request->settings->init_timeout_ms,
			   e) < 0)
		return -1;
	/* In an installer's container no kubelet is seen, and --dir is a mount of the right place.
	 */
	if (fallback || request->layout.kubelet.found)
		layout_advice(advice, &request->layout, dir);
	return print_result(request, "installed", dir, &name, advice, e);
}

static int list(const struct flexvolume_request *request, struct err *e)
{
	static const struct column columns[] = {
		{ "DRIVER", "name" }, { "STATE", "state" }, { "PROGRAM", "path" }, { NULL, NULL }
	};
	const char *fallback = fallback_of(request);
	json_auto_t *report = json_pack("{s:[]}", "drivers");
	json_t *drivers = json_object_get(report, "drivers");

	if (!report)
		return err_nomem(e);
	if (driver_list(request->dir.path, drivers, e) < 0 ||
	    (fallback && driver_list(fallback, drivers, e) < 0))
		return -1;
	if (request->settings->json)
		print_json(report);
	else if (json_array_size(drivers) > 0)
		table_print(columns, drivers);
	else
		table_note(request->dir.path, "no drivers");
	return 0;
}

static int remove_driver(const struct flexvolume_request *request, struct err *e)
{
	const char *dir = fallback_of(request);
	struct driver_name name;

	if (driver_name_parse(&name, request->operands[0], e) < 0)
		return -1;

	int removed = dir ? driver_remove(dir, &name, e) : 0;
	if (removed == 0) {
		dir = request->dir.path;
		removed = driver_remove(dir, &name, e);
	}
	if (removed == 0)
		return err_set(
			e, ERR_STATE, 0,
			"there is no driver '%s' in '%s'; 'nssup flexvolume list' shows them",
			request->operands[0], dir);
	return removed < 0 ? -1 : print_result(request, "removed", dir, &name, "", e);
}

static const struct flexvolume_verb {
	const char *name, *usage;
	int operands;
	int (*run)(const struct flexvolume_request *request, struct err *e);
} verbs[] = { { "check", "", 0, check },
	      { "install", " VENDOR/DRIVER FILE", 2, install },
	      { "list", "", 0, list },
	      { "remove", " VENDOR/DRIVER", 1, remove_driver } };

const char *command_flexvolume_verb(size_t index)
{
	return index < ARRAY_SIZE(verbs) ? verbs[index].name : NULL;
}

static int choose_dir(struct flexvolume_request *request, struct err *e)
{
	const char *option = request->settings->dir;
	const char *given = option ?: getenv("FLEXVOLUME_DIR_PATH");
	const char *source = option ? "--dir" : "FLEXVOLUME_DIR_PATH";
	char resolved[PATH_MAX];

	request->dir_is_given = given && *given;
	if (layout_find(&request->layout, e) < 0) {
		if (!request->dir_is_given)
			return err_hint(e, "or name the directory with --dir");
		log_warn("%s", e->msg);
	}
	request->dir = *layout_in_use(&request->layout);
	if (!given || !*given)
		return 0;
	/* An absolute path keeps its symlinks, as it is quoted in settings to make. */
	if (path_clean(resolved, given, strlen(given), e) < 0 &&
	    path_resolve(resolved, given, e) < 0)
		return err_wrap(e, "%s", source);
	return kube_value_set(&request->dir, resolved, source, e);
}

int command_flexvolume(const struct settings *settings, const struct arguments *arguments,
		       struct err *e)
{
	struct flexvolume_request request = { .settings = settings,
					      .operands = arguments->operands + 1 };

	for (const struct flexvolume_verb *verb = verbs; verb < verbs + ARRAY_SIZE(verbs); verb++) {
		if (strcmp(verb->name, arguments->operands[0]) != 0)
			continue;
		if (arguments->operand_count - 1 != verb->operands)
			return err_set(e, ERR_INVALID, 0, "usage: nssup flexvolume %s%s [options]",
				       verb->name, verb->usage);
		return choose_dir(&request, e) < 0 ? -1 : verb->run(&request, e);
	}
	return err_set(e, ERR_INVALID, 0,
		       "unknown verb '%.100s'; there are check, install, list and remove",
		       arguments->operands[0]);
}
