#include "supervisor/tools/package/recipe.h"

#include <string.h>

#include "policy/schema.h"
#include "supervisor/config/inherit.h"
#include "supervisor/config/value.h"
#include "supervisor/tools/package/given.h"

/* To an object under `key`, or with NULL to an array. Takes a NULL node. */
static int add_text(json_t *container, const char *key, const struct yaml_node *node, struct err *e)
{
	if (!node)
		return 0;
	if (node->kind != YAML_KIND_NULL && yaml_expect(node, YAML_KIND_TEXT, e) < 0)
		return -1;

	json_t *text = json_string(node->text);
	if ((key ? json_object_set_new(container, key, text)
		 : json_array_append_new(container, text)) < 0)
		return err_nomem(e);
	return 0;
}

static int add_all(json_t *container, const struct yaml_node *node, struct err *e)
{
	if (!node)
		return 0;
	if (yaml_expect(node, json_is_array(container) ? YAML_KIND_LIST : YAML_KIND_MAP, e) < 0)
		return -1;
	for (const struct yaml_node *child = node->first; child; child = child->next) {
		if (child->key && (!*child->key || strchr(child->key, '=')))
			return yaml_fail(e, child, "'%.100s' cannot name a variable", child->key);
		if (add_text(container, child->key, child, e) < 0)
			return -1;
	}
	return 0;
}

static int add_options(json_t *options, const struct yaml_node *node, struct err *e)
{
	AUTO_SETTINGS struct settings settings = { 0 };

	if (!node)
		return 0;
	if (settings_init(&settings, FOR_RUN, e) < 0 ||
	    settings_inherit_map(&settings, node, e) < 0)
		return -1;
	return given_options(options, &settings, e);
}

json_t *recipe_bind(const char *name, const char *source, const char *destination, bool read_only)
{
	return json_pack("{s:s, s:s, s:s, s:s, s:[s, s], s:[s]}", "name", name, "type", "bind",
			 "source", source, "destination", destination, "options", "rbind",
			 read_only ? "ro" : "rw", "settable", "source");
}

static int expect_absolute(const struct yaml_node *node, struct err *e)
{
	if (yaml_expect(node, YAML_KIND_TEXT, e) < 0)
		return -1;
	if (node->text[0] != '/')
		return yaml_fail(e, node, "'%.100s' is not an absolute path", node->text);
	return 0;
}

static int read_flag(const struct yaml_node *node, bool *flag, struct err *e)
{
	if (!node)
		return 0;
	if (yaml_expect(node, YAML_KIND_TEXT, e) < 0)
		return -1;
	return value_flag(node->text, flag, e) < 0 ? yaml_wrap(e, node) : 0;
}

static int add_mount(json_t *mounts, const struct yaml_node *node, struct err *e)
{
	const struct yaml_node *source, *destination, *read_only;
	const struct schema_key keys[] = { { "source", &source },
					   { "destination", &destination },
					   { "read-only", &read_only } };
	bool is_read_only = false;

	if (schema_members(node, keys, ARRAY_SIZE(keys), e) < 0)
		return -1;
	if (!source)
		return yaml_fail(e, node, "the mount '%.100s' has no source", node->key);
	destination = destination ? destination : source;
	if (expect_absolute(source, e) < 0 || expect_absolute(destination, e) < 0 ||
	    read_flag(read_only, &is_read_only, e) < 0)
		return -1;

	json_t *mount = recipe_bind(node->key, source->text, destination->text, is_read_only);
	return json_array_append_new(mounts, mount) < 0 ? err_nomem(e) : 0;
}

static int add_tmpfs(json_t *mounts, const struct yaml_node *node, struct err *e)
{
	if (expect_absolute(node, e) < 0)
		return -1;

	json_t *mount =
		json_pack("{s:s, s:s, s:s, s:[s, s, s]}", "type", "tmpfs", "source", "tmpfs",
			  "destination", node->text, "options", "nosuid", "nodev", "mode=700");
	return json_array_append_new(mounts, mount) < 0 ? err_nomem(e) : 0;
}

static int add_mounts(json_t *mounts, const struct yaml_node *node, enum yaml_kind kind,
		      struct err *e)
{
	if (!node)
		return 0;
	if (yaml_expect(node, kind, e) < 0)
		return -1;
	for (const struct yaml_node *child = node->first; child; child = child->next)
		if ((kind == YAML_KIND_MAP ? add_mount : add_tmpfs)(mounts, child, e) < 0)
			return -1;
	return 0;
}

static int check_argument(const struct yaml_node *node, struct err *e)
{
	if (node && (node->text[0] != '-' || !strchr(node->text, '=')))
		return yaml_fail(e, node, "'%s' must have the form --FLAG=VALUE", node->key);
	return 0;
}

static int read_members(struct recipe *recipe, const struct yaml_node *root, struct err *e)
{
	const struct yaml_node *description, *image, *argument, *driver, *established, *notes,
		*images, *entrypoint, *attach_required, *command, *options, *environment, *mounts,
		*tmpfs;
	const struct schema_key keys[] = {
		{ "description", &description },
		{ "images", &images },
		{ "argument", &argument },
		{ "entrypoint", &entrypoint },
		{ "driver", &driver },
		{ "attach-required", &attach_required },
		{ "established", &established },
		{ "notes", &notes },
		{ "image", &image },
		{ "command", &command },
		{ "options", &options },
		{ "environment", &environment },
		{ "mounts", &mounts },
		{ "tmpfs", &tmpfs },
	};

	if (schema_members(root, keys, ARRAY_SIZE(keys), e) < 0)
		return -1;
	if (entrypoint && !(recipe->entrypoint = json_array()))
		return err_nomem(e);
	if (add_text(recipe->about, "description", description, e) < 0 ||
	    add_text(recipe->about, "image", image, e) < 0 ||
	    add_text(recipe->about, "argument", argument, e) < 0 ||
	    add_text(recipe->about, "driver", driver, e) < 0 ||
	    add_text(recipe->about, "established", established, e) < 0 ||
	    add_text(recipe->about, "notes", notes, e) < 0 || check_argument(argument, e) < 0 ||
	    add_all(recipe->images, images, e) < 0 ||
	    add_text(recipe->images, NULL, image, e) < 0 ||
	    add_all(recipe->entrypoint, entrypoint, e) < 0 ||
	    read_flag(attach_required, &recipe->attach_required, e) < 0 ||
	    add_all(recipe->command, command, e) < 0 ||
	    add_all(recipe->environment, environment, e) < 0 ||
	    add_options(recipe->options, options, e) < 0 ||
	    add_mounts(recipe->mounts, mounts, YAML_KIND_MAP, e) < 0)
		return -1;
	return add_mounts(recipe->mounts, tmpfs, YAML_KIND_LIST, e);
}

int recipe_read(struct recipe *recipe, const char *name, const struct yaml_node *root,
		struct err *e)
{
	*recipe = (struct recipe){ .about = json_pack("{s:s}", "name", name),
				   .images = json_array(),
				   .command = json_array(),
				   .options = json_object(),
				   .environment = json_object(),
				   .mounts = json_array(),
				   .attach_required = true };
	if (!recipe->about || !recipe->images || !recipe->command || !recipe->options ||
	    !recipe->environment || !recipe->mounts)
		return err_nomem(e);
	return root ? read_members(recipe, root, e) : 0;
}

void recipe_clear(struct recipe *recipe)
{
	json_decref(recipe->about);
	json_decref(recipe->images);
	json_decref(recipe->entrypoint);
	json_decref(recipe->command);
	json_decref(recipe->options);
	json_decref(recipe->environment);
	json_decref(recipe->mounts);
}

const char *recipe_text(const struct recipe *recipe, const char *key)
{
	return recipe ? json_string_value(json_object_get(recipe->about, key)) : NULL;
}
