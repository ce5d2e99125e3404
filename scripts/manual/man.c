#include <ctype.h>

#include "scripts/manual/manual.h"

/* Prints up to the end of the line, so that what is copied from the page can be typed. */
static const char *print_line(FILE *out, const char *text)
{
	if (*text == '.')
		fputs("\\&", out);
	for (; *text && *text != '\n'; text++)
		switch (*text) {
		case '-':
			fputs("\\-", out);
			break;
		case '\'':
			fputs("\\(aq", out);
			break;
		case '\\':
			fputs("\\e", out);
			break;
		case '|':
			fputs("|\\:", out);
			break;
		default:
			fputc(*text, out);
		}
	fputc('\n', out);
	return text + (*text == '\n');
}

/* Indented lines keep their layout, and an empty one begins a paragraph. */
static void print_text(FILE *out, const char *text)
{
	while (*text)
		if (*text == ' ') {
			fputs(".nf\n", out);
			while (*text == ' ')
				text = print_line(out, text);
			fputs(".fi\n", out);
		} else if (*text == '\n') {
			fputs(".PP\n", out);
			text++;
		} else {
			text = print_line(out, text);
		}
}

static void print_item(FILE *out, const char *tag, const char *text)
{
	fputs(".TP\n.B ", out);
	print_line(out, tag);
	print_text(out, text);
}

static void print_head(FILE *out, const char *page, const char *summary)
{
	fputs(".nr HY 0\n.TH ", out);
	for (const char *c = page; *c; c++)
		fputc(toupper((unsigned char)*c), out);
	fprintf(out, " 8 \"\" \"nssup " NSSUP_VERSION "\"\n.nh\n.ad l\n.SH NAME\n%s \\- ", page);
	print_text(out, summary);
}

static void print_foot(FILE *out, const char *example)
{
	fputs(".SH ENVIRONMENT\n", out);
	print_text(out, HELP_SOURCES);
	fputs(".SH EXIT STATUS\n", out);
	for (const struct exit_status *row = exit_statuses; row->status; row++)
		print_item(out, row->status, row->meaning);
	fputs(".SH EXAMPLES\n.EX\n", out);
	while (*example)
		example = print_line(out, example);
	fputs(".EE\n.SH SEE ALSO\n", out);
}

void man_overview(FILE *out)
{
	print_head(out, "nssup", HELP_PURPOSE);
	fputs(".SH SYNOPSIS\n.B nssup\n" HELP_USAGE "\n.SH DESCRIPTION\n"
	      "nssup serves the orchestrator's socket and passes each call on to an unmodified "
	      "plugin.\n"
	      "Each command has a page of its own, such as\n.BR nssup\\-run (8).\n"
	      ".SH COMMANDS\n",
	      out);
	for (const struct command *command = commands; command->name; command++)
		print_item(out, command->name, command->summary);
	print_foot(out, commands[0].example);
	for (const struct command *command = commands; command->name; command++)
		fprintf(out, ".BR nssup\\-%s (8)%s\n", command->name, command[1].name ? "," : "");
	fputs(".PP\nThe manual is in\n.I share/doc/nssup\nunder the prefix at which nssup is "
	      "installed.\n",
	      out);
}

void man_command(FILE *out, const struct command *command)
{
	char tag[2 * OPTION_LABEL_SIZE], text[HELP_TEXT_SIZE];

	snprintf(tag, sizeof tag, "nssup-%s", command->name);
	print_head(out, tag, command->summary);
	fprintf(out, ".SH SYNOPSIS\n.B nssup %s\n", command->name);
	print_line(out, command->usage);
	if (command->details) {
		fputs(".SH DESCRIPTION\n", out);
		print_text(out, command->details);
	}
	fputs(".SH OPTIONS\n", out);
	for (const struct option_spec *option = options; option->name; option++) {
		if (!command_takes(command, option))
			continue;
		snprintf(tag, sizeof tag, "--%s%s%s", option->name, option->value ? " " : "",
			 help_option_value(option) ?: "");
		print_item(out, tag, help_option_text(text, option, command->scope));
	}
	print_foot(out, command->example);
	fputs(".BR nssup (8)\n", out);
}
