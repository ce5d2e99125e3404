/* command.h: what a command is, and the table of them.
 *
 * To add one: write supervisor/cli/NAME.c, declare its function below, and add a row to the table
 * in command.c. Its options are those with its FOR_NAME bit in supervisor/config/options.c. */
#pragma once

#include <limits.h>

#include "supervisor/config/command_line.h"

/* The command's verb at that index, or NULL after the last. */
typedef const char *verb_name_fn(size_t index);

struct command {
	const char *name;
	command_fn *run;
	void (*failed)(const struct err *e); /* called before the log; may be NULL */
	verb_name_fn *verb;                  /* what its first operand may be; NULL for anything */
	enum option_scope scope;
	const char *except; /* an option of that scope which it does not take; may be NULL */
	int min_operands, max_operands; /* INT_MAX for any number */
	bool takes_plugin;              /* else what follows "--" is operands */
	const char *usage;              /* what follows "nssup NAME " */
	const char *summary;            /* one line, in lower case, with no full stop */
	const char *details; /* more lines for --help, each ending in a newline; may be NULL */
	const char *example; /* a whole command line */
};

/* Ends with a row whose name is NULL. */
extern const struct command commands[];

struct option_spec;
bool command_takes(const struct command *command, const struct option_spec *option);

/* Splits a command's words into options, operands and the plugin's command line.
 * `words` follow the command's name, and end with NULL. Options may stand anywhere before "--",
 * and are never abbreviated, so that a new one cannot break a script. *arguments borrows the
 * words; the caller frees arguments->operands, even after a failure. */
int arguments_parse(const struct command *command, char **words, struct settings *settings,
		    struct arguments *arguments, struct err *e);

command_fn command_doctor;
command_fn command_flexvolume;
command_fn command_hook;
command_fn command_keeper;
command_fn command_logs;
command_fn command_own;
command_fn command_package;
command_fn command_prepare;
command_fn command_policy;
command_fn command_recover;
command_fn command_run;
command_fn command_status;
command_fn command_volume;

verb_name_fn command_flexvolume_verb;
verb_name_fn command_package_verb;
verb_name_fn command_policy_verb;
verb_name_fn command_volume_verb;
