#include "supervisor/config/settings.h"

#include <assert.h>
#include <string.h>

#include "supervisor/config/assign.h"

int settings_init(struct settings *settings, enum option_scope scope, struct err *e)
{
	*settings = (struct settings){ .scope = scope };
	for (const struct option_spec *option = options; option->name; option++) {
		const char *fallback = option_fallback(option, scope);

		if (fallback && assign_text(settings, option, option->name, fallback, e) < 0)
			return -1;
	}
	return 0;
}

void settings_free(struct settings *settings)
{
	for (const struct option_spec *option = options; option->name; option++)
		assign_clear(settings, option);
}

int settings_set(struct settings *settings, const char *name, const char *text,
		 enum setting_source source, struct err *e)
{
	const struct option_spec *option = option_find(name, strlen(name));
	char label[OPTION_LABEL_SIZE];

	if (!option)
		return err_set(e, ERR_INVALID, 0, "unknown option '%.100s'", name);
	option_label(label, option, source);
	if (option->command_line && source != SOURCE_OPTION)
		return err_set(e, ERR_INVALID, 0, "%s: allowed only on the command line", label);
	if (!assign_claim(settings, option, source))
		return 0;
	if (option_is_repeatable(option) && source != SOURCE_OPTION)
		return assign_list(settings, option, label, text, e);
	return assign_text(settings, option, label, text, e);
}

enum setting_source settings_source(const struct settings *settings, const char *name)
{
	const struct option_spec *option = option_find(name, strlen(name));

	assert(option);
	return settings->sources[option - options];
}

bool settings_is_set(const struct settings *settings, const char *name)
{
	return settings_source(settings, name) != SOURCE_DEFAULT;
}

const char *settings_secret_store(const struct settings *settings)
{
	const char *dir = settings->secret_store;

	return dir && strcasecmp(dir, "none") != 0 ? dir : NULL;
}
