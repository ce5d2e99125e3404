#include "supervisor/cli/help.h"

#include <string.h>

enum {
	WIDTH = 80,
	HELP_COLUMN = 28
};

const struct exit_status exit_statuses[] = {
	{ "0", "done, or healthy" },
	{ "1", "failed, or in need of attention" },
	{ "2", "wrong usage or configuration" },
	{ "126", "run: the plugin cannot be started" },
	{ "127", "run: the plugin's command was not found" },
	{ "128+N", "run: signal N killed the plugin" },
	{ "any", "run: the plugin ended with that status" },
	{ NULL, NULL },
};

/* Prints from HELP_COLUMN, breaking lines after a space or a '|'. */
static void print_wrapped(FILE *out, int column, const char *text)
{
	column += fprintf(out, "%*s", column < HELP_COLUMN ? HELP_COLUMN - column : 1, "");
	for (bool space = false; *text;) {
		int length = (int)strcspn(text, " |");

		length += text[length] == '|';
		if (column + space + length > WIDTH)
			column = fprintf(out, "\n%*s", HELP_COLUMN, "") - 1;
		else if (space)
			column += fprintf(out, " ");
		column += fprintf(out, "%.*s", length, text);
		space = text[length] == ' ';
		text += length + space;
	}
	fputc('\n', out);
}

const char *help_option_value(const struct option_spec *option)
{
	return option_is_choice(option) ? "WORD" : option->value;
}

char *help_option_text(char text[HELP_TEXT_SIZE], const struct option_spec *option,
		       enum option_scope scope)
{
	bool choice = option_is_choice(option);
	const char *fallback = option_fallback(option, scope);

	snprintf(text, HELP_TEXT_SIZE, "%s%s%s%s%s%s%s", option->help, choice ? ": " : "",
		 choice ? option->value : "", option_is_repeatable(option) ? "; repeatable" : "",
		 fallback ? " (default: " : "", fallback ? fallback : "", fallback ? ")" : "");
	return text;
}

static void print_option(FILE *out, const struct option_spec *option, enum option_scope scope)
{
	char text[HELP_TEXT_SIZE];
	int column = fprintf(out, "  --%s", option->name);

	if (option->value)
		column += fprintf(out, " %s", help_option_value(option));
	print_wrapped(out, column, help_option_text(text, option, scope));
}

static void print_example(FILE *out, const char *lines)
{
	fputs("\nExample:\n", out);
	for (int length; *lines; lines += length + (lines[length] == '\n')) {
		length = (int)strcspn(lines, "\n");
		fprintf(out, "  %.*s\n", length, lines);
	}
}

void help_command(FILE *out, const struct command *command)
{
	fprintf(out, "nssup %s: %s\n\nUsage: nssup %s %s\n\n", command->name, command->summary,
		command->name, command->usage);
	fprintf(out, "%s\n", command->details);
	fputs("Options:\n", out);
	for (const struct option_spec *option = options; option->name; option++)
		if (command_takes(command, option))
			print_option(out, option, command->scope);
	print_wrapped(out, fprintf(out, "  --help, --version"), "print this, or the version");
	fputs("\n" HELP_SOURCES, out);
	print_example(out, command->example);
}

void help_overview(FILE *out)
{
	fputs("nssup " HELP_PURPOSE ".\n\nUsage: nssup " HELP_USAGE "\n\nCommands:\n", out);
	for (const struct command *command = commands; command->name; command++)
		fprintf(out, "  %-12s%s\n", command->name, command->summary);
	fputs("\n'nssup COMMAND --help' lists a command's options; 'nssup --version' prints the\n"
	      "version.\n\nExit status:\n",
	      out);
	for (const struct exit_status *row = exit_statuses; row->status; row++)
		fprintf(out, "  %-12s%s\n", row->status, row->meaning);
	print_example(out, commands[0].example);
}
