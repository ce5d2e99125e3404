#include "supervisor/cmd/help.h"

#include <string.h>

#include "supervisor/config/options.h"

enum {
	WIDTH = 80,
	HELP_COLUMN = 28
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

static void print_option(FILE *out, const struct option_spec *option, enum option_scope scope)
{
	bool choice = option->type == OPTION_CHOICE || option->type == OPTION_CHANGE;
	const char *fallback = option_fallback(option, scope);
	char text[512];
	int column = fprintf(out, "  --%s", option->name);

	if (option->value)
		column += fprintf(out, " %s", choice ? "WORD" : option->value);
	snprintf(text, sizeof text, "%s%s%s%s%s%s%s", option->help, choice ? ": " : "",
		 choice ? option->value : "", option_is_repeatable(option) ? "; repeatable" : "",
		 fallback ? " (default: " : "", fallback ? fallback : "", fallback ? ")" : "");
	print_wrapped(out, column, text);
}

void help_command(FILE *out, const struct command *command)
{
	fprintf(out, "nssup %s: %s\n\nUsage: nssup %s %s\n\n", command->name, command->summary,
		command->name, command->usage);
	if (command->details)
		fprintf(out, "%s\n", command->details);
	fputs("Options:\n", out);
	for (const struct option_spec *option = options; option->name; option++)
		if (option->scopes & command->scope)
			print_option(out, option, command->scope);
	print_wrapped(out, fprintf(out, "  --help, --version"), "print this, or the version");
	fprintf(out,
		"\nAn option is also a variable (--log-level is NSSUP_LOG_LEVEL) and a key in the\n"
		"--config file. Option beats variable beats file.\n\n"
		"Example:\n  %s\n",
		command->example);
}

void help_overview(FILE *out)
{
	fputs("nssup runs a CSI node plugin with less privilege, and brings its mounts back\n"
	      "after a crash.\n\n"
	      "Usage: nssup COMMAND [options] [ARG...]\n\n"
	      "Commands:\n",
	      out);
	for (const struct command *command = commands; command->name; command++)
		fprintf(out, "  %-12s%s\n", command->name, command->summary);
	fputs("\n'nssup COMMAND --help' lists a command's options; 'nssup --version' prints the\n"
	      "version. Exit status: 0 done or healthy, 1 failed or in need of attention,\n"
	      "2 wrong usage or configuration.\n",
	      out);
	if (commands[0].name)
		fprintf(out, "\nExample:\n  %s\n", commands[0].example);
}
