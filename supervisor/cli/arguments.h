/* arguments.h: splits a command's words into options, operands and the plugin's command line. */
#pragma once

#include "supervisor/cli/command.h"

/* `words` follow the command's name, and end with NULL. Options may stand anywhere before "--",
 * and are never abbreviated, so that a new one cannot break a script. *arguments borrows the
 * words; the caller frees arguments->operands, even after a failure. */
int arguments_parse(const struct command *command, char **words, struct settings *settings,
		    struct arguments *arguments, struct err *e);
