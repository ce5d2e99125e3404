#include "supervisor/tools/package/docker_plugin.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "nsutil/dir.h"
#include "nsutil/fd.h"
#include "nsutil/log.h"
#include "nsutil/path.h"
#include "nsutil/yaml.h"
#include "supervisor/tools/package/catalogue.h"
#include "supervisor/tools/package/given.h"
#include "supervisor/tools/package/rootfs.h"
#include "supervisor/worker/bundle.h"

/* All that can be wrong with the input is found before anything is written. */
struct plan {
	const struct docker_plugin_kind *kind;
	struct recipe recipe;
	const char *image; /* NULL with --rootfs */
	struct profile *profile;
	char *profile_text; /* NULL for one that is built in */
	size_t profile_size;
	char output[PATH_MAX], rootfs[PATH_MAX + sizeof "/rootfs"];
};

static int plan_options(struct plan *plan, const struct settings *settings, struct err *e)
{
	json_t *options = plan->recipe.options, *value;
	const char *name;
	void *next;

	if (given_options(options, settings, e) < 0 ||
	    plan->kind->check(&plan->recipe, settings, e) < 0)
		return -1;
	json_object_foreach_safe(options, next, name, value)
	{
		const char *fixed = docker_plugin_fixed_option(plan->kind, name);

		if (!fixed)
			continue;
		if (strcmp(fixed, json_string_value(value)) != 0)
			log_warn("ignoring --%s: in a Docker plugin it is '%s'", name, fixed);
		json_object_del(options, name);
	}
	/* A plugin that can mount has the host's /dev. */
	return given_default_store(options, DEV_SECRET_STORE, e);
}

static int plan_profile(struct plan *plan, struct err *e)
{
	json_t *options = plan->recipe.options;
	const char *name = json_string_value(json_object_get(options, "profile"));

	plan->profile = profile_load(name ?: PROFILE_DEFAULT, e);
	if (!plan->profile)
		return -1;
	if (!name || !profile_name_is_file(name))
		return 0;
	plan->profile_text = file_read(AT_FDCWD, name, YAML_MAX_BYTES, &plan->profile_size, e);
	if (!plan->profile_text)
		return -1;

	AUTO_YAML struct yaml_node *root =
		yaml_tree_parse(name, plan->profile_text, plan->profile_size, e);
	if (!root)
		return -1;
	if (root->kind != YAML_KIND_MAP)
		return err_set(e, ERR_INVALID, 0, "the profile '%s' cannot be read twice", name);
	for (const struct yaml_node *member = root->first; member; member = member->next)
		if (strcasecmp(member->key, "extends") == 0 && member->text &&
		    profile_name_is_file(member->text))
			return yaml_fail(
				e, member,
				"a profile that is packaged can extend only a built-in one");

	json_t *packaged = json_string("/" PLUGIN_BUNDLE_DIR "/" PLUGIN_PROFILE_FILE);
	return json_object_set_new(options, "profile", packaged) < 0 ? err_nomem(e) : 0;
}

static int check_empty(const char *path, struct err *e)
{
	int empty = dir_is_empty(AT_FDCWD, path);

	if (empty < 0 && errno != ENOENT)
		return err_set(e, ERR_INVALID, errno, "cannot use '%s'", path);
	if (empty == 0)
		return err_set(e, ERR_INVALID, 0,
			       "'%s' is not empty; remove it, or give another --output", path);
	return 0;
}

static int plan_places(struct plan *plan, const struct settings *settings, struct err *e)
{
	const char *usual = json_string_value(json_object_get(plan->recipe.about, "image"));
	char path[PATH_MAX];

	plan->image = settings->rootfs ? settings->image : settings->image ?: usual;
	if (!plan->image == !settings->rootfs)
		return err_set(e, ERR_INVALID, 0, "give either --image IMAGE or --rootfs PATH");
	if (!settings->output)
		return err_set(e, ERR_INVALID, 0, "give --output DIR, the directory to write");
	if (path_resolve(plan->output, settings->output, e) < 0 ||
	    check_empty(settings->output, e) < 0 || bundle_find(path, e) < 0)
		return -1;
	snprintf(plan->rootfs, sizeof plan->rootfs, "%s/rootfs", plan->output);
	if (!settings->rootfs)
		return 0;
	if (!realpath(settings->rootfs, path))
		return err_set(e, ERR_INVALID, errno, "--rootfs: cannot read '%s'",
			       settings->rootfs);
	if (path_below(path, plan->output))
		return err_set(e, ERR_INVALID, 0, "--output must lie outside --rootfs");
	return 0;
}

static int plan_command(struct plan *plan, char *const *given, struct err *e)
{
	json_t *command = plan->recipe.command;

	if (given)
		json_array_clear(command);
	for (; given && *given; given++)
		if (json_array_append_new(command, json_string(*given)) < 0)
			return err_set(e, ERR_INVALID, 0, "'%s' is not UTF-8 text", *given);
	if (plan->image && rootfs_inspect_image(plan->image, &plan->recipe, e) < 0)
		return err_wrap(e, "cannot get the image '%s'", plan->image);
	if (json_array_size(command) == 0)
		return err_set(e, ERR_INVALID, 0,
			       "no plugin to start; name a recipe, or give its command after '--'");
	return 0;
}

static int write_file(int dir_fd, const char *name, const char *text, size_t size, struct err *e)
{
	AUTO_FD int fd = openat(dir_fd, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644);

	if (fd < 0 || fd_write_all(fd, text, size) < 0)
		return err_sys(e, "cannot write '%s'", name);
	return 0;
}

static int write_json(int dir_fd, const char *name, const json_t *json, struct err *e)
{
	AUTO_FREE char *text = json_dumps(json, JSON_INDENT(2));

	if (!text)
		return err_nomem(e);

	size_t length = strlen(text);
	text[length] = '\n';
	return write_file(dir_fd, name, text, length + 1, e);
}

/* An image may hold set-user-ID programs and device nodes, which are not for other users. */
static int make_output(const struct plan *plan, struct err *e)
{
	if (path_make_dirs(plan->rootfs, strlen(plan->rootfs), 0, 0755, e) < 0)
		return -1;
	return chmod(plan->output, 0700) < 0 ? err_sys(e, "cannot make it private") : 0;
}

/* It must be new: nssup runs unconfined, and its loader would take libraries that lay there. */
static int make_bundle_dir(const struct plan *plan, struct err *e)
{
	char path[sizeof plan->rootfs + sizeof PLUGIN_BUNDLE_DIR];
	struct stat st;

	snprintf(path, sizeof path, "%s/" PLUGIN_BUNDLE_DIR, plan->rootfs);
	if (lstat(path, &st) == 0)
		return err_set(e, ERR_INVALID, 0,
			       "the image has '/" PLUGIN_BUNDLE_DIR
			       "' already; package the driver's own image");
	if (path_make_dirs(path, strlen(path), 0, 0755, e) < 0)
		return -1;
	return path_open_dir(path, strlen(path), NULL, e);
}

static int write_package(const struct plan *plan, const struct settings *settings, struct err *e)
{
	json_auto_t *config = docker_plugin_config(plan->kind, &plan->recipe, plan->profile);

	if (make_output(plan, e) < 0 ||
	    (plan->image ? rootfs_export_image(plan->image, plan->rootfs, e)
			 : rootfs_copy(settings->rootfs, plan->rootfs, e)) < 0)
		return -1;

	AUTO_FD int ours = make_bundle_dir(plan, e);
	if (ours < 0 || bundle_copy(ours, ".", e) < 0 ||
	    write_json(ours, PLUGIN_OPTIONS_FILE, plan->recipe.options, e) < 0 ||
	    (plan->profile_text &&
	     write_file(ours, PLUGIN_PROFILE_FILE, plan->profile_text, plan->profile_size, e) < 0))
		return -1;

	/* Last, so that Docker refuses a package that is not whole. */
	AUTO_FD int output = path_open_dir(plan->output, strlen(plan->output), NULL, e);
	return output < 0 ? -1 : write_json(output, "config.json", config, e);
}

/* With no recipe named, the image may tell the driver. Its command and mounts stay the user's. */
static int plan_by_image(struct plan *plan, const struct catalogue *catalogue, struct err *e)
{
	const struct recipe *known = catalogue_find(catalogue, plan->image, plan->recipe.command);

	return catalogue_add_options(known, plan->image, plan->recipe.options, e);
}

static int package(struct plan *plan, const struct settings *settings,
		   const struct arguments *arguments, struct err *e)
{
	AUTO_CATALOGUE struct catalogue catalogue = { 0 };
	const char *name = arguments->operands[0];

	if (catalogue_open(&catalogue, settings, e) < 0 ||
	    catalogue_take(&catalogue, name, &plan->recipe, e) < 0 ||
	    plan_places(plan, settings, e) < 0 || plan_options(plan, settings, e) < 0 ||
	    plan_command(plan, arguments->plugin, e) < 0 ||
	    (!name && plan->image && plan_by_image(plan, &catalogue, e) < 0) ||
	    plan_profile(plan, e) < 0)
		return -1;
	if (write_package(plan, settings, e) < 0)
		return err_wrap(e, "the package in '%s' is incomplete", settings->output);
	log_info("the package is ready for: docker plugin create %s %s", settings->name ?: "NAME",
		 settings->output);
	return 0;
}

int docker_plugin_write(const struct docker_plugin_kind *kind, const struct settings *settings,
			const struct arguments *arguments, struct err *e)
{
	struct plan plan = { .kind = kind };
	int result = package(&plan, settings, arguments, e);

	recipe_clear(&plan.recipe);
	profile_free(plan.profile);
	free(plan.profile_text);
	return result;
}
