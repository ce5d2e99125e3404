#include "supervisor/tools/package/deployment.h"

#include <inttypes.h>
#include <string.h>

#include "nsutil/log.h"
#include "policy/profile.h"
#include "supervisor/config/options.h"
#include "supervisor/tools/package/given.h"

#define ALWAYS_FIXED                                                                               \
	"listen plugin-socket orchestrator node-name registration-dir registration-path"

enum {
	GRACE_MARGIN_S = 5
};

static int check_option(const struct deployment_rules *rules, const struct settings *settings,
			const struct option_spec *option, json_t *given, struct err *e)
{
	const char *name = option->name;
	enum setting_source source = settings->sources[option - options];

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

static int check_profile(const struct settings *settings, struct err *e)
{
	if (profile_name_is_file(settings->profile)) {
		log_warn(
			"--profile '%s' is not packaged: put that file into the plugin's container",
			settings->profile);
		return 0;
	}

	AUTO_PROFILE struct profile *profile = profile_load(settings->profile, e);
	return profile ? 0 : -1;
}

json_t *deployment_options(const struct deployment_rules *rules, const struct settings *settings,
			   const struct arguments *arguments, struct err *e)
{
	json_auto_t *given = json_object();

	if (!given)
		return err_nomem_null(e);
	if (given_options(given, settings, e) < 0)
		return NULL;
	for (const struct option_spec *option = options; option->name; option++)
		if (check_option(rules, settings, option, given, e) < 0)
			return NULL;
	if (rules->needs_plugin && !arguments->plugin)
		return err_set_null(e, ERR_INVALID, 0,
				    "no plugin to start; give its command after '--'");
	if (given_check(settings, e) < 0 || check_profile(settings, e) < 0)
		return NULL;
	return json_incref(given);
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
