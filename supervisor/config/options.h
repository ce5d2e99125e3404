/* options.h: the one table of options.
 *
 * To add one: a field in struct settings, a row in options.c, and a row in
 * docs/reference/configuration.md. The command line, its variable, its key in the file, --help,
 * the man pages and the shells' completion all follow from the row. */
#pragma once

#include "supervisor/config/settings.h"

#define VARIABLE_PREFIX "NSSUP_"
#define ANNOTATION_PREFIX "nssup."

/* With the type of the field that each one fills. */
enum option_type {
	OPTION_FLAG,     /* bool */
	OPTION_TEXT,     /* char * */
	OPTION_ABSOLUTE, /* char *: an absolute path */
	OPTION_SOCKET,   /* char *: a path, with any unix:// taken off */
	OPTION_FS_TYPE,  /* char *: in lower case */
	OPTION_CHOICE,   /* an enum, in the order of the words in `value` */
	OPTION_DURATION, /* int64_t: milliseconds */
	OPTION_SIZE,     /* int64_t: bytes */
	OPTION_PID,      /* pid_t */
	OPTION_OWNER,    /* these four: struct ownership_spec */
	OPTION_GROUP,
	OPTION_MODE,
	OPTION_CHANGE,
	OPTION_DIRS,  /* struct text_list of absolute paths; repeatable */
	OPTION_TEXTS, /* struct text_list; repeatable */
	OPTION_PAIRS  /* struct pair_list; repeatable */
};

/* Fields are in the order in which a row reads best. */
struct option_spec {
	const char *name;
	enum option_type type;
	size_t offset;        /* in struct settings */
	unsigned scopes;      /* the commands that take it */
	const char *value;    /* its name in --help; for a choice, "one|two|three" */
	const char *fallback; /* the default, as a user would write it; may be NULL */
	const char *help;
	int least;         /* the shortest duration, or the number of the first choice */
	bool command_line; /* too dangerous to inherit from a variable or a file */
};

/* Ends with a row whose name is NULL. */
extern const struct option_spec options[];

enum {
	OPTION_LABEL_SIZE = 64
};

/* Ignores letter case, and takes '_' for '-'. Returns NULL for an unknown name. */
const struct option_spec *option_find(const char *name, size_t length);

/* The option, of those in `scopes`, that an unknown name was probably meant to be, or NULL. */
const struct option_spec *option_suggest(const char *name, size_t length, unsigned scopes);

/* "--fs-group", "NSSUP_FS_GROUP", "nssup.fs-group" or "fs-group". Returns `label`. */
char *option_label(char label[OPTION_LABEL_SIZE], const struct option_spec *option,
		   enum setting_source source);

/* The default for one command, or NULL. */
const char *option_fallback(const struct option_spec *option, enum option_scope scope);

/* The word of a choice that has this number. Returns `word`. */
char *option_choice(char word[OPTION_LABEL_SIZE], const struct option_spec *option, int number);

/* Whether its `value` lists the words that it takes. */
bool option_is_choice(const struct option_spec *option);

bool option_is_repeatable(const struct option_spec *option);
