/* A command line, variables and a YAML file, with form feeds between them. The first two have a
 * word on each line. */
#include <inttypes.h>
#include <unistd.h>

#include "selftests/fuzz/harness.h"
#include "supervisor/cli/command.h"
#include "supervisor/config/inherit.h"
#include "supervisor/config/options.h"
#include "supervisor/volume/secrets/file.h"

enum {
	WORDS_MAX = 128,
	WEEK_MS = 7 * 24 * 3600 * 1000
};

static struct wire_span file;

/* Every name stands for the input's file. */
FAKE(yaml_tree_read);
struct yaml_node *fake_yaml_tree_read(const char *path, struct err *e)
{
	return yaml_tree_parse(path, file.data, file.size, e);
}

void fuzz_start(void)
{
}

PRINTF_LIKE(2, 3) static void put_value(struct wire_buffer *out, const char *fmt, ...)
{
	AUTO_FREE char *text = NULL;
	va_list args;

	va_start(args, fmt);
	require(vasprintf(&text, fmt, args) > 0);
	va_end(args);
	wire_append(out, text, strlen(text) + 1);
}

static void put_choice(struct wire_buffer *out, const char *choices, int index)
{
	struct wire_span rest = WIRE_SPAN(choices, strlen(choices)), word;

	require(index >= 0);
	do
		word = take_until(&rest, '|');
	while (index-- > 0 && word.size);
	put_value(out, "%.*s", (int)word.size, word.data);
}

static void put_list(struct wire_buffer *out, const struct text_list *list, bool absolute)
{
	for (size_t i = 0; i < list->count; i++) {
		require(!absolute || *list->items[i] == '/');
		put_value(out, "%s", list->items[i]);
	}
}

/* Only a map can give a key with '=' in it. */
static void put_pairs(struct wire_buffer *out, const struct pair_list *list)
{
	for (const struct pair *pair = list->items; pair < list->items + list->count; pair++)
		if (!strchr(pair->key, '='))
			put_value(out, "%s=%s", pair->key, pair->value);
}

/* Appends the values of an option that is set, as they are written on the command line. */
static void spell(struct wire_buffer *out, const struct settings *settings,
		  const struct option_spec *option)
{
	const void *field = (const char *)settings + option->offset;
	const struct ownership_spec *spec = &settings->ownership;

	switch (option->type) {
	case OPTION_FLAG:
		return put_value(out, "%d", *(const bool *)field);
	case OPTION_ABSOLUTE:
		require(**(char *const *)field == '/');
		return put_value(out, "%s", *(char *const *)field);
	case OPTION_TEXT:
	case OPTION_FS_TYPE:
		return put_value(out, "%s", *(char *const *)field);
	case OPTION_SOCKET:
		return put_value(out, "unix://%s", *(char *const *)field);
	case OPTION_CHOICE:
		return put_choice(out, option->value, *(const int *)field - option->least);
	case OPTION_DURATION:
		require(*(const int64_t *)field <= WEEK_MS);
		return put_value(out, "%" PRId64 "ms", *(const int64_t *)field);
	case OPTION_SIZE:
		return put_value(out, "%" PRId64, *(const int64_t *)field);
	case OPTION_PID:
		return put_value(out, "%d", *(const pid_t *)field);
	case OPTION_OWNER:
		return put_value(out, "%u", spec->owner);
	case OPTION_GROUP:
		return put_value(out, "%u", spec->group);
	case OPTION_MODE:
		return put_value(out, "%o", spec->mode);
	case OPTION_CHANGE:
		return put_value(out, "%s", own_change_name(spec->change));
	case OPTION_DIRS:
	case OPTION_TEXTS:
		return put_list(out, field, option->type == OPTION_DIRS);
	case OPTION_PAIRS:
		if (((const struct pair_list *)field)->count > 0)
			put_pairs(out, field);
	}
}

/* Whatever its source, a value means the same when it is given as an option. */
static void check_option(const struct settings *settings, const struct option_spec *option,
			 struct settings *copy)
{
	AUTO_WIRE struct wire_buffer first = { 0 };
	AUTO_WIRE struct wire_buffer second = { 0 };
	struct err e;

	require(option->scopes & settings->scope);
	require(!option->command_line || settings->sources[option - options] == SOURCE_OPTION);
	spell(&first, settings, option);
	for (struct wire_span rest = wire_buffer_span(&first); rest.size > 0;) {
		const char *value = (const char *)take_until(&rest, '\0').data;

		require_ok(settings_set(copy, option->name, value, SOURCE_OPTION, &e) == 0);
	}
	spell(&second, copy, option);
	require(same_bytes(wire_buffer_span(&first), wire_buffer_span(&second)));
}

static void check_options(const struct settings *settings)
{
	struct settings copy;
	struct err e;

	require_ok(settings_init(&copy, settings->scope, &e) == 0);
	for (const struct option_spec *option = options; option->name; option++)
		if (settings->sources[option - options] != SOURCE_DEFAULT)
			check_option(settings, option, &copy);
	settings_free(&copy);
}

static void spell_command_line(struct wire_buffer *out, const struct settings *settings)
{
	for (const struct option_spec *option = options; option->name; option++)
		if (settings->sources[option - options] == SOURCE_OPTION)
			spell(out, settings, option);
}

static void inherit(struct settings *settings, char **variables)
{
	AUTO_WIRE struct wire_buffer before = { 0 };
	AUTO_WIRE struct wire_buffer after = { 0 };
	char **saved = environ;
	struct err e;

	spell_command_line(&before, settings);
	environ = variables;

	int result = settings_inherit(settings, &e);
	settings_warn_of_variables(settings);
	environ = saved;
	if (result < 0) {
		require_refusal(&e);
		return;
	}
	spell_command_line(&after, settings);
	require(same_bytes(wire_buffer_span(&before), wire_buffer_span(&after)));
	check_options(settings);
}

static void configure(const struct command *command, char **words, char **variables)
{
	struct arguments arguments = { 0 };
	struct settings settings;
	struct err e;

	require_ok(settings_init(&settings, command->scope, &e) == 0);
	if (arguments_parse(command, words, &settings, &arguments, &e) < 0) {
		require_refusal(&e);
	} else {
		require(arguments.operand_count >= command->min_operands &&
			arguments.operand_count <= command->max_operands);
		inherit(&settings, variables);
	}
	free(arguments.operands);
	settings_free(&settings);
}

/* Returns the number of nodes. */
static size_t check_tree(const struct yaml_node *node, int depth)
{
	size_t children = 0, nodes = 1;

	require(depth <= YAML_MAX_DEPTH && node->line > 0);
	require(!node->text == (node->kind == YAML_KIND_LIST || node->kind == YAML_KIND_MAP));
	for (const struct yaml_node *child = node->first; child; child = child->next, children++) {
		require(child->key ? yaml_member(node, child->key) == child
				   : node->kind == YAML_KIND_LIST);
		nodes += check_tree(child, depth + 1);
	}
	require(children == node->count);
	return nodes;
}

static void check_file(void)
{
	struct err e;
	AUTO_YAML struct yaml_node *root = yaml_tree_read("", &e);

	if (!root) {
		require_refusal(&e);
		return;
	}
	require(check_tree(root, 1) <= YAML_MAX_NODES);

	json_auto_t *request = json_object();
	AUTO_WIRE struct wire_buffer encoded = { 0 };
	if (secrets_file_read(request, "", &e) < 0) {
		require_refusal(&e);
		return;
	}

	json_t *plain = json_object_get(request, SECRETS_PLAIN);
	require(!plain || json_object_size(plain) == root->count);
	require(secrets_file_encode(&encoded, request) == 0);
	require((secrets_file_plain(wire_buffer_span(&encoded)).size > 0) == (plain != NULL));
}

static void split_lines(char *text, char *words[WORDS_MAX + 1])
{
	for (size_t i = 0; i < WORDS_MAX && text && *text; i++)
		words[i] = strsep(&text, "\n");
}

void fuzz_one(struct wire_span input)
{
	AUTO_FREE char *command_line = text_of(take_until(&input, '\f'));
	AUTO_FREE char *environment = text_of(take_until(&input, '\f'));
	char *words[WORDS_MAX + 1] = { NULL }, *variables[WORDS_MAX + 1] = { NULL };

	split_lines(command_line, words);
	split_lines(environment, variables);
	file = input;
	check_file();
	for (const struct command *command = commands; words[0] && command->name; command++)
		if (strcmp(command->name, words[0]) == 0)
			configure(command, words + 1, variables);
}
