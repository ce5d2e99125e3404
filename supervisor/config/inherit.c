#include "supervisor/config/inherit.h"

#include <ctype.h>
#include <string.h>
#include <unistd.h>

#include "nsutil/secret.h"
#include "supervisor/config/assign.h"

/* Sets *value to a trimmed copy, since files of variables are often saved with CRLF; or to NULL
 * if the variable is unset or empty. */
static int read_variable(const char *name, char **value, struct err *e)
{
	const char *text = getenv(name);

	*value = NULL;
	while (text && isspace((unsigned char)*text))
		text++;
	if (!text || !*text)
		return 0;

	size_t length = strlen(text);
	while (isspace((unsigned char)text[length - 1]))
		length--;
	*value = strndup(text, length);
	return *value ? 0 : err_nomem(e);
}

static int inherit_variables(struct settings *settings, struct err *e)
{
	for (const struct option_spec *option = options; option->name; option++) {
		AUTO_SECRET char *value = NULL;
		char name[OPTION_LABEL_SIZE];

		if (option->command_line)
			continue;

		if (read_variable(option_label(name, option, SOURCE_VARIABLE), &value, e) < 0 ||
		    (value && settings_set(settings, option->name, value, SOURCE_VARIABLE, e) < 0))
			return -1;
	}
	return 0;
}

static const struct option_spec *option_of_key(const struct yaml_node *member, struct err *e)
{
	const struct option_spec *option = option_find(member->key, strlen(member->key));

	if (!option) {
		option = option_suggest(member->key, strlen(member->key), ~0U);
		(void)yaml_fail(e, member, "unknown option '%.100s'", member->key);
		if (option)
			err_append(e, "did you mean '%s'?", option->name);
		return NULL;
	}
	if (option->command_line || option->offset == offsetof(struct settings, config)) {
		(void)yaml_fail(e, member, "'%s' cannot be set in a file; give --%s", member->key,
				option->name);
		return NULL;
	}
	return option;
}

int settings_inherit_map(struct settings *settings, const struct yaml_node *root, struct err *e)
{
	unsigned lines[SETTINGS_MAX_OPTIONS] = { 0 };

	if (root->kind != YAML_KIND_NULL && yaml_expect(root, YAML_KIND_MAP, e) < 0)
		return -1;
	for (const struct yaml_node *member = root->first; member; member = member->next) {
		const struct option_spec *option = option_of_key(member, e);

		if (!option)
			return -1;
		if (lines[option - options])
			return yaml_fail(e, member, "'%s' was set on line %u already", option->name,
					 lines[option - options]);
		lines[option - options] = member->line;

		bool empty = member->kind == YAML_KIND_NULL || (member->text && !*member->text);
		if (!empty && assign_claim(settings, option, SOURCE_FILE) &&
		    assign_yaml(settings, option, option->name, member, e) < 0)
			return -1;
	}
	return 0;
}

static int inherit_file(struct settings *settings, struct err *e)
{
	AUTO_YAML struct yaml_node *root = yaml_tree_read(settings->config, e);

	if (!root && e->sys) {
		const struct option_spec *config = option_find("config", strlen("config"));
		char label[OPTION_LABEL_SIZE];

		err_prepend(e, "%s",
			    option_label(label, config, settings->sources[config - options]));
	}
	return root ? settings_inherit_map(settings, root, e) : -1;
}

static int inherit_endpoint(struct settings *settings, struct err *e)
{
	const struct option_spec *listen = option_find("listen", strlen("listen"));
	AUTO_FREE char *endpoint = NULL;

	if (!assign_claim(settings, listen, SOURCE_DEFAULT))
		return 0;
	if (read_variable("CSI_ENDPOINT", &endpoint, e) < 0)
		return -1;
	return endpoint ? assign_text(settings, listen, "CSI_ENDPOINT", endpoint, e) : 0;
}

int settings_inherit(struct settings *settings, struct err *e)
{
	if (inherit_variables(settings, e) < 0 ||
	    (settings->config && inherit_file(settings, e) < 0))
		return -1;
	return inherit_endpoint(settings, e);
}

/* Kubernetes sets NAME_PORT* and NAME_SERVICE_* in every pod, for each Service near it. */
static bool is_service_link(const char *entry, size_t length)
{
	return memmem(entry, length, "_PORT", strlen("_PORT")) ||
	       memmem(entry, length, "_SERVICE_", strlen("_SERVICE_"));
}

static void warn_of_variable(const struct settings *settings, const char *entry, int length)
{
	const char *name = entry + strlen(VARIABLE_PREFIX);
	const struct option_spec *option = option_suggest(name, entry + length - name, ~0U);
	char label[OPTION_LABEL_SIZE];

	if (!option || !(option->scopes & settings->scope) || is_service_link(entry, length))
		return;
	option_label(label, option, SOURCE_VARIABLE);
	if (strncmp(label, entry, length) != 0 || label[length])
		log_warn("ignoring the unknown variable %.*s; did you mean %s?", length, entry,
			 label);
	else if (option->command_line)
		log_warn("ignoring %s: --%s counts only on the command line", label, option->name);
}

void settings_warn_of_variables(const struct settings *settings)
{
	for (char **entry = environ; entry && *entry; entry++) {
		const char *equals = strchr(*entry, '=');

		if (strncasecmp(*entry, VARIABLE_PREFIX, strlen(VARIABLE_PREFIX)) == 0 && equals &&
		    equals[1])
			warn_of_variable(settings, *entry, equals - *entry);
	}
}
