#include "supervisor/tools/package/given.h"

#include <inttypes.h>
#include <string.h>

#include "nsutil/log.h"
#include "supervisor/api/http/address.h"
#include "supervisor/config/options.h"

static json_t *list_text(const struct text_list *list)
{
	json_auto_t *array = json_array();

	for (size_t i = 0; i < list->count; i++)
		if (json_array_append_new(array, json_string(list->items[i])) < 0)
			return NULL;
	return json_incref(array);
}

static json_t *value_text(const struct settings *settings, const struct option_spec *option)
{
	const void *field = (const char *)settings + option->offset;
	char word[OPTION_LABEL_SIZE];

	switch (option->type) {
	case OPTION_FLAG:
		return json_string(*(const bool *)field ? "true" : "false");
	case OPTION_CHOICE:
		return json_string(option_choice(word, option, *(const int *)field));
	case OPTION_DURATION:
		return json_sprintf("%" PRId64 "ms", *(const int64_t *)field);
	case OPTION_PID:
		return json_sprintf("%d", settings->pid);
	case OPTION_OWNER:
		return json_sprintf("%u", settings->ownership.owner);
	case OPTION_GROUP:
		return json_sprintf("%u", settings->ownership.group);
	case OPTION_MODE:
		return json_sprintf("%04o", settings->ownership.mode);
	case OPTION_CHANGE:
		return json_string(own_change_name(settings->ownership.change));
	case OPTION_DIRS:
	case OPTION_TEXTS:
		return list_text(field);
	case OPTION_SIZE:
	case OPTION_PAIRS: /* `run` has neither */
		return NULL;
	default:
		return json_string(*(char *const *)field);
	}
}

int given_options(json_t *object, const struct settings *settings, struct err *e)
{
	for (const struct option_spec *option = options; option->name; option++)
		if ((option->scopes & FOR_RUN) && settings_is_set(settings, option->name) &&
		    strcmp(option->name, "config") != 0 &&
		    json_object_set_new(object, option->name, value_text(settings, option)) < 0)
			return err_set(e, ERR_INVALID, 0, "--%s is not UTF-8 text", option->name);
	return 0;
}

int given_default_store(json_t *object, const char *dir, struct err *e)
{
	if (json_object_get(object, "secret-store") ||
	    json_object_set_new(object, "secret-store", json_string(dir)) == 0)
		return 0;
	return err_nomem(e);
}

int given_check(const struct settings *settings, struct err *e)
{
	struct http_address address;

	if (settings->http_endpoint && http_address_parse(settings->http_endpoint, &address, e) < 0)
		return -1;
	if (settings->secrets)
		log_warn(
			"--secrets '%s' is not packaged: put that file into the plugin's container",
			settings->secrets);
	return 0;
}

int given_refuse(const struct settings *settings, const char *option, const char *command,
		 struct err *e)
{
	if (settings_source(settings, option) != SOURCE_OPTION)
		return 0;
	return err_set(e, ERR_INVALID, 0, "'nssup %s' does not take --%s", command, option);
}

bool given_is_among(const char *name, const char *names)
{
	for (size_t length; *names; names += length + (names[length] == ' ')) {
		length = strcspn(names, " ");
		if (strncmp(names, name, length) == 0 && !name[length])
			return true;
	}
	return false;
}
