/* help.h: the text of --help, made from the tables of commands and options. The man pages
 * (scripts/manual/) are made of the same parts. */
#pragma once

#include <stdio.h>

#include "supervisor/cli/command.h"
#include "supervisor/config/options.h"

#define HELP_PURPOSE                                                                               \
	"runs a CSI node plugin with less privilege, and brings its mounts back\nafter a crash"
#define HELP_USAGE "COMMAND [options] [ARG...]"
#define HELP_SOURCES                                                                               \
	"An option is also a variable (--log-level is NSSUP_LOG_LEVEL) and a key in the\n"         \
	"--config file. Option beats variable beats file.\n"

enum {
	HELP_TEXT_SIZE = 512
};

/* Ends with a row whose status is NULL. */
extern const struct exit_status {
	const char *status, *meaning;
} exit_statuses[];

/* What stands for the option's value, or NULL if it takes none. */
const char *help_option_value(const struct option_spec *option);

/* The option's meaning for one command, with its choices and its default. Returns `text`. */
char *help_option_text(char text[HELP_TEXT_SIZE], const struct option_spec *option,
		       enum option_scope scope);

void help_overview(FILE *out);
void help_command(FILE *out, const struct command *command);
