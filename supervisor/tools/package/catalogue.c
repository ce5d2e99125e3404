#include "supervisor/tools/package/catalogue.h"

#include <fnmatch.h>
#include <string.h>

#include "nsutil/log.h"
#include "nsutil/text.h"
#include "policy/profile.h"
#include "supervisor/config/spelling.h"

static int add_recipe(struct catalogue *catalogue, const char *name, const struct yaml_node *root,
		      struct err *e)
{
	struct recipe *grown =
		reallocarray(catalogue->recipes, catalogue->count + 1, sizeof *grown);

	if (!grown)
		return err_nomem(e);
	catalogue->recipes = grown;
	return recipe_read(&grown[catalogue->count++], name, root, e);
}

static int add_file(struct catalogue *catalogue, const char *path, struct err *e)
{
	AUTO_YAML struct yaml_node *root = yaml_tree_read(path, e);

	if (!root || (root->kind != YAML_KIND_NULL && yaml_expect(root, YAML_KIND_MAP, e) < 0))
		return -1;
	for (const struct yaml_node *member = root->first; member; member = member->next) {
		if (yaml_expect(member, YAML_KIND_MAP, e) < 0)
			return err_hint(e, "write each recipe beneath a name of its own");
		if (add_recipe(catalogue, member->key, member, e) < 0)
			return -1;
	}
	return 0;
}

int catalogue_open(struct catalogue *catalogue, const struct settings *settings, struct err *e)
{
	if (settings->catalogue && add_file(catalogue, settings->catalogue, e) < 0)
		return err_wrap(e, "--catalogue");
	catalogue->users_count = catalogue->count;
	for (const struct builtin_recipe *r = builtin_recipes; r->name; r++) {
		AUTO_YAML struct yaml_node *root =
			yaml_tree_parse(r->name, r->text, strlen(r->text), e);

		if (!root || add_recipe(catalogue, r->name, root, e) < 0)
			return -1;
	}
	return 0;
}

void catalogue_close(struct catalogue *catalogue)
{
	for (size_t i = 0; i < catalogue->count; i++)
		recipe_clear(&catalogue->recipes[i]);
	free(catalogue->recipes);
}

int catalogue_take(struct catalogue *catalogue, const char *name, struct recipe *recipe,
		   struct err *e)
{
	char known[768] = "";

	if (!name)
		return recipe_read(recipe, "", NULL, e);
	if (profile_name_is_file(name)) {
		AUTO_YAML struct yaml_node *root = yaml_tree_read(name, e);

		return root ? recipe_read(recipe, "", root, e) : -1;
	}
	for (size_t i = 0; i < catalogue->count; i++) {
		const char *other = recipe_text(&catalogue->recipes[i], "name") ?: "";

		if (spelling_same(name, strlen(name), other, strlen(other))) {
			*recipe = catalogue->recipes[i];
			catalogue->recipes[i] = (struct recipe){ 0 };
			return 0;
		}
		text_append(known, sizeof known, "", "%s, ", other);
	}
	return err_set(e, ERR_INVALID, 0,
		       "there is no recipe '%.100s'; give one of %sor a .yaml file", name, known);
}

/* The length of an image's name without its tag and digest. */
static size_t image_repository_length(const char *image)
{
	size_t length = strcspn(image, "@");
	const char *slash = memrchr(image, '/', length);
	const char *last = slash ? slash + 1 : image;

	return last - image + strcspn(last, ":@");
}

const char *words_flag(const json_t *words, const char *flag)
{
	size_t i, length = strlen(flag);
	const char *value = NULL;
	json_t *word;

	json_array_foreach(words, i, word) {
		const char *text = json_string_value(word), *name = text + strspn(text, "-");

		if (name == text || strncasecmp(name, flag, length) != 0)
			continue;
		if (name[length] == '=')
			value = name + length + 1;
		else if (!name[length])
			value = json_string_value(json_array_get(words, i + 1));
	}
	return value;
}

static bool has_image(const struct recipe *recipe, const char *image)
{
	const char *end = image + image_repository_length(image);
	json_t *known;
	size_t i;

	json_array_foreach(recipe->images, i, known) {
		const char *name = json_string_value(known);
		size_t length = image_repository_length(name);

		if (length > 0 && length <= (size_t)(end - image) &&
		    memcmp(end - length, name, length) == 0 &&
		    (end - length == image || *(end - length - 1) == '/'))
			return true;
	}
	return false;
}

/* recipe_read() has seen to the form --FLAG=PATTERN. */
static bool has_argument(const char *argument, const json_t *words)
{
	const char *name = argument + strspn(argument, "-"), *equals = strchr(name, '=');
	AUTO_FREE char *flag = strndup(name, equals - name);
	const char *value = flag ? words_flag(words, flag) : NULL;

	return value && fnmatch(equals + 1, value, 0) == 0;
}

static const struct recipe *find_among(const struct recipe *recipes, size_t count,
				       const char *image, const json_t *words)
{
	const struct recipe *general = NULL;

	for (size_t i = 0; i < count; i++) {
		const char *argument = recipe_text(&recipes[i], "argument");

		if (!has_image(&recipes[i], image))
			continue;
		if (argument && has_argument(argument, words))
			return &recipes[i];
		if (!argument && !general)
			general = &recipes[i];
	}
	return general;
}

const struct recipe *catalogue_find(const struct catalogue *catalogue, const char *image,
				    const json_t *words)
{
	return find_among(catalogue->recipes, catalogue->users_count, image, words)
		       ?: find_among(catalogue->recipes, catalogue->count, image, words);
}

int catalogue_add_options(const struct recipe *recipe, const char *image, json_t *options,
			  struct err *e)
{
	if (recipe)
		return json_object_update_missing(options, recipe->options) < 0 ? err_nomem(e) : 0;
	if (!json_object_get(options, "profile"))
		log_warn("the catalogue does not know the driver of '%.200s', so it gets the "
			 "profile "
			 "'" PROFILE_DEFAULT
			 "'; if it runs mount.cifs, chroot or nsenter, or mounts "
			 "NFSv3, give --profile",
			 image);
	return 0;
}
