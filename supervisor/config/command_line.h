/* command_line.h: what a command is given, once its options have been read into the settings. */
#pragma once

#include "nsutil/err.h"
#include "supervisor/config/settings.h"

/* The command line without its options. Both vectors end with NULL. */
struct arguments {
	char **operands;
	int operand_count;
	char **plugin; /* PLUGIN [ARG...] from after "--", or NULL if there is none */
	char **words;  /* all that followed the command's name, options included */
};

/* Returns the exit status, or -1 with *e filled: main() then logs it and exits with
 * err_exit_status(). By now the log is configured and the operands are counted. */
typedef int command_fn(const struct settings *settings, const struct arguments *arguments,
		       struct err *e);
