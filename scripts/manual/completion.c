#include <string.h>

#include "scripts/manual/manual.h"

/* Whether the value is DIR, FILE, PATH or the like. */
static bool takes_path(const struct option_spec *option)
{
	return !option_is_choice(option) &&
	       (strstr(option->value, "DIR") || strstr(option->value, "FILE") ||
		strstr(option->value, "PATH"));
}

static void print_choices(FILE *out, const struct option_spec *option)
{
	for (const char *c = option->value; *c; c++)
		fputc(*c == '|' ? ' ' : *c, out);
}

static void print_verbs(FILE *out, const struct command *command)
{
	for (size_t i = 0; command->verb && command->verb(i); i++)
		fprintf(out, "%s%s", i ? " " : "", command->verb(i));
}

/* An empty reply leaves the word to readline, which completes it as a file's name. */
static const char bash_logic[] =
	"\n"
	"_nssup() {\n"
	"	local current=$2 previous=$3 words options verbs i has_verb=0\n"
	"\n"
	"	[[ $previous != = ]] || previous=${COMP_WORDS[COMP_CWORD - 2]}\n"
	"	_nssup_command \"${COMP_WORDS[1]}\"\n"
	"	for ((i = 2; i < COMP_CWORD; i++)); do\n"
	"		[[ ${COMP_WORDS[i]} != -- ]] || return 0\n"
	"		[[ \" $verbs \" != *\" ${COMP_WORDS[i]} \"* ]] || has_verb=1\n"
	"	done\n"
	"	if ((COMP_CWORD == 1)); then\n"
	"		_nssup_command ''\n"
	"		words=\"$verbs $options\"\n"
	"	elif _nssup_value \"$previous\"; then\n"
	"		:\n"
	"	elif [[ $current == -* ]]; then\n"
	"		words=$options\n"
	"	elif ((!has_verb)); then\n"
	"		words=$verbs\n"
	"	fi\n"
	"	mapfile -t COMPREPLY < <(compgen -W \"$words\" -- \"$current\")\n"
	"}\n"
	"\n"
	"complete -o default -F _nssup nssup\n";

void complete_bash(FILE *out)
{
	fputs("# bash completion for nssup\n\n_nssup_command() {\n\tcase $1 in\n", out);
	for (const struct command *command = commands; command->name; command++) {
		fprintf(out, "\t%s) verbs='", command->name);
		print_verbs(out, command);
		fputs("' options='--help", out);
		for (const struct option_spec *option = options; option->name; option++)
			if (command_takes(command, option))
				fprintf(out, " --%s", option->name);
		fputs("' ;;\n", out);
	}
	fputs("\t*) options='--help --version' verbs='", out);
	for (const struct command *command = commands; command->name; command++)
		fprintf(out, "%s ", command->name);
	fputs("' ;;\n\tesac\n}\n\n_nssup_value() {\n\tcase $1 in\n", out);
	for (const struct option_spec *option = options; option->name; option++) {
		if (!option->value)
			continue;
		fprintf(out, "\t--%s) ", option->name);
		if (option_is_choice(option)) {
			fputs("words='", out);
			print_choices(out, option);
			fputs("' ", out);
		}
		fputs(";;\n", out);
	}
	fprintf(out, "\t*) return 1 ;;\n\tesac\n}\n%s", bash_logic);
}

/* For a description within single quotes. */
static void print_zsh_text(FILE *out, const char *text)
{
	for (; *text; text++)
		if (*text == '\'')
			fputs("'\\''", out);
		else
			fprintf(out, "%s%c", strchr("[]:\\", *text) ? "\\" : "", *text);
}

static void print_zsh_option(FILE *out, const struct option_spec *option)
{
	fprintf(out, " \\\n\t\t'%s--%s%s[", option_is_repeatable(option) ? "*" : "", option->name,
		option->value ? "=" : "");
	print_zsh_text(out, option->help);
	fputc(']', out);
	if (option->value) {
		fputc(':', out);
		print_zsh_text(out, help_option_value(option));
		fputs(takes_path(option) ? ":_files" : ":", out);
	}
	if (option_is_choice(option)) {
		fputc('(', out);
		print_choices(out, option);
		fputc(')', out);
	}
	fputc('\'', out);
}

void complete_zsh(FILE *out)
{
	fputs("#compdef nssup\n\nif ((CURRENT == 2)); then\n\tlocal -a known=(\n", out);
	for (const struct command *command = commands; command->name; command++) {
		fprintf(out, "\t\t'%s:", command->name);
		print_zsh_text(out, command->summary);
		fputs("'\n", out);
	}
	fputs("\t)\n\t_describe command known\n\treturn\nfi\n\n"
	      "shift words\n((CURRENT--))\ncase $words[1] in\n",
	      out);
	for (const struct command *command = commands; command->name; command++) {
		fprintf(out, "%s)\n\t_arguments -S --help", command->name);
		for (const struct option_spec *option = options; option->name; option++)
			if (command_takes(command, option))
				print_zsh_option(out, option);
		if (command->verb) {
			fputs(" \\\n\t\t'1:verb:(", out);
			print_verbs(out, command);
			fputs(")'", out);
		}
		fputs(" \\\n\t\t'*:argument:_files' ;;\n", out);
	}
	fputs("esac\n", out);
}
