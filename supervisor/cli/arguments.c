#include "supervisor/cli/command.h"

#include <string.h>

#include "supervisor/config/options.h"

static bool is_long_option(const char *word)
{
	return strncmp(word, "--", 2) == 0;
}

/* Only the name is quoted: the value may be a secret. */
static int refuse_option(const struct command *command, const char *word, struct err *e)
{
	int length = (int)strcspn(word, "="), dashes = (int)strspn(word, "-");
	const struct option_spec *meant =
		option_suggest(word + dashes, length - dashes, command->scope);

	if (dashes == 2 && option_find(word + dashes, length - dashes))
		return err_set(e, ERR_INVALID, 0,
			       "'nssup %s' does not take %.*s; see 'nssup %s --help'",
			       command->name, length, word, command->name);
	err_fill(e, ERR_INVALID, 0, "unknown option '%.*s'", length, word);
	return meant ? err_hint(e, "did you mean --%s?", meant->name) : -1;
}

/* Returns how many words the option took, or -1. */
static int parse_option(const struct command *command, char **words, struct settings *settings,
			struct err *e)
{
	const char *equals = strchrnul(words[0], '=');
	const struct option_spec *option =
		is_long_option(words[0]) ? option_find(words[0] + 2, equals - words[0] - 2) : NULL;
	const char *value = *equals ? equals + 1 : "true";
	int taken = 1;

	if (!option || !command_takes(command, option))
		return refuse_option(command, words[0], e);
	if (!*equals && option->type != OPTION_FLAG) {
		value = words[taken++];
		if (!value || is_long_option(value))
			return err_set(e, ERR_INVALID, 0, "--%s needs a value: %s", option->name,
				       option->value);
	}
	return settings_set(settings, option->name, value, SOURCE_OPTION, e) < 0 ? -1 : taken;
}

static int add_operand(const struct command *command, struct arguments *arguments, char *word,
		       struct err *e)
{
	if (arguments->operand_count < command->max_operands) {
		arguments->operands[arguments->operand_count++] = word;
		return 0;
	}
	err_fill(e, ERR_INVALID, 0, "unexpected argument '%.100s'", word);
	if (command->takes_plugin)
		err_append(e, "the plugin's command line goes after '--'");
	return -1;
}

int arguments_parse(const struct command *command, char **words, struct settings *settings,
		    struct arguments *arguments, struct err *e)
{
	size_t count = 0;

	while (words[count])
		count++;
	*arguments =
		(struct arguments){ .operands = calloc(count + 1, sizeof(char *)), .words = words };
	if (!arguments->operands)
		return err_nomem(e);

	while (*words && strcmp(*words, "--") != 0) {
		bool is_option = (*words)[0] == '-' && (*words)[1];
		int taken = is_option ? parse_option(command, words, settings, e)
				      : add_operand(command, arguments, *words, e);

		if (taken < 0)
			return -1;
		words += is_option ? taken : 1;
	}
	if (*words && *++words && command->takes_plugin)
		arguments->plugin = words;
	for (; *words && !arguments->plugin; words++)
		if (add_operand(command, arguments, *words, e) < 0)
			return -1;

	if (arguments->operand_count < command->min_operands)
		return err_set(e, ERR_INVALID, 0, "missing argument; usage: nssup %s %s",
			       command->name, command->usage);
	return 0;
}
