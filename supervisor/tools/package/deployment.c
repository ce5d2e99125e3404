#include "supervisor/tools/package/deployment.h"

#include <inttypes.h>
#include <string.h>

#include "nsutil/log.h"
#include "policy/profile.h"
#include "supervisor/config/options.h"
#include "supervisor/tools/package/given.h"

#define ALWAYS_FIXED                                                                               \
	"listen plugin-socket orchestrator node-name registration-dir registration-path"
/* These say where things are, which differs between orchestrators. */
#define NEVER_FROM_RECIPES ALWAYS_FIXED " state-dir secret-store http-endpoint"

enum {
	GRACE_MARGIN_S = 5
};

static int check_option(const struct deployment_rules *rules, const struct settings *settings,
			const struct option_spec *option, json_t *given, struct err *e)
{
	const char *name = option->name;
	enum setting_source source = settings->sources[option - options];

	if (strcmp(name, "catalogue") == 0)
		return 0;
	if (given_is_among(name, rules->needs))
		return source != SOURCE_DEFAULT
			       ? 0
			       : err_set(e, ERR_INVALID, 0, "'nssup %s' needs --%s %s: %s",
					 rules->target, name, option->value, option->help);
	if (given_is_among(name, ALWAYS_FIXED) || given_is_among(name, rules->fixes)) {
		json_object_del(given, name);
		if (given_refuse(settings, name, rules->target, e) < 0)
			return err_hint(e, "it sets that itself");
		return 0;
	}
	if ((option->scopes & FOR_RUN) || given_is_among(name, rules->takes))
		return 0;
	return given_refuse(settings, name, rules->target, e);
}

static int check_profile(const char *name, struct err *e)
{
	if (profile_name_is_file(name)) {
		log_warn(
			"--profile '%s' is not packaged: put that file into the plugin's container",
			name);
		return 0;
	}

	AUTO_PROFILE struct profile *profile = profile_load(name, e);
	return profile ? 0 : -1;
}

json_t *deployment_options(const struct deployment_rules *rules, const struct settings *settings,
			   struct err *e)
{
	json_auto_t *given = json_object();

	if (!given)
		return err_nomem_null(e);
	if (given_options(given, settings, e) < 0)
		return NULL;
	for (const struct option_spec *option = options; option->name; option++)
		if (check_option(rules, settings, option, given, e) < 0)
			return NULL;
	if (given_check(settings, e) < 0 || check_profile(settings->profile, e) < 0)
		return NULL;
	return json_incref(given);
}

int deployment_add_recipe(const struct recipe *recipe, const char *image, json_t *given,
			  struct err *e)
{
	json_auto_t *all = json_copy(given);
	const char *name;
	json_t *value;

	if (!all)
		return err_nomem(e);
	if (catalogue_add_options(recipe, image, all, e) < 0)
		return -1;
	json_object_foreach(all, name, value) {
		if (json_object_get(given, name) || given_is_among(name, NEVER_FROM_RECIPES))
			continue;
		if (strcmp(name, "profile") == 0 && check_profile(json_string_value(value), e) < 0)
			return err_wrap(e, "the recipe '%.100s'", recipe_text(recipe, "name"));
		if (json_object_set(given, name, value) < 0)
			return err_nomem(e);
	}
	return 0;
}

json_t *deployment_command(const struct settings *settings, char *const *given, json_t *values,
			   struct err *e)
{
	AUTO_CATALOGUE struct catalogue catalogue = { 0 };
	json_auto_t *words = json_array(), *command = json_array();

	for (char *const *word = given; word && *word; word++)
		if (json_array_append_new(words, json_string(*word)) < 0)
			return err_set_null(e, ERR_INVALID, 0, "an argument is not UTF-8 text");
	if (catalogue_open(&catalogue, settings, e) < 0)
		return NULL;

	const struct recipe *recipe = catalogue_find(&catalogue, settings->image, words);
	json_t *start = NULL;

	/* A recipe's mounts are a Docker plugin's, and its command may count on them. */
	if (recipe && !given && json_array_size(recipe->mounts) == 0)
		start = recipe->command;
	else if (recipe && given && *given && **given == '-')
		start = recipe->entrypoint;
	if ((start && json_array_extend(command, start) < 0) ||
	    json_array_extend(command, words) < 0)
		return err_nomem_null(e);
	if (json_array_size(command) == 0)
		return err_set_null(e, ERR_INVALID, 0,
				    "no plugin to start; give its command after '--'");
	if (deployment_add_recipe(recipe, settings->image, values, e) < 0)
		return NULL;
	return json_incref(command);
}

bool deployment_needs_host_pids(const json_t *given)
{
	return strcmp(json_string_value(json_object_get(given, "heal")) ?: "", "workloads") == 0;
}

void deployment_add_variables(struct document *document, const char *template, json_t *given)
{
	const char *name;
	json_t *value;

	json_object_foreach(given, name, value) {
		char variable[OPTION_LABEL_SIZE];
		AUTO_FREE char *list = json_is_array(value) ? json_dumps(value, 0) : NULL;
		const char *text = list ?: json_string_value(value);

		option_label(variable, option_find(name, strlen(name)), SOURCE_VARIABLE);
		if (text)
			document_add(document, template, variable, text);
		else
			document->text.failed = true;
	}
}

const char *deployment_grace(char out[NUMBER_SIZE], const struct settings *settings)
{
	snprintf(out, NUMBER_SIZE, "%" PRId64, settings->stop_timeout_ms / 1000 + GRACE_MARGIN_S);
	return out;
}
