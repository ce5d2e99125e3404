#include "nsutil/own/spec.h"

#include <ctype.h>
#include <stdint.h>
#include <string.h>
#include <strings.h>

/* chown() takes the next one to mean "leave it as it is". */
#define LARGEST_ID (UINT32_MAX - 1)

static const char *const change_names[] = {
	[OWN_CHANGE_ALWAYS] = "Always",
	[OWN_CHANGE_ON_ROOT_MISMATCH] = "OnRootMismatch",
	[OWN_CHANGE_ROOT_ONLY] = "RootOnly",
};

static const char *const method_names[] = {
	[OWN_METHOD_WALK] = "walk",
	[OWN_METHOD_MAP] = "map",
	[OWN_METHOD_AUTO] = "auto",
};

static const char *skip_space(const char *text)
{
	return text + strspn(text, " \t\n\v\f\r");
}

static bool skip_prefix(const char **word, const char *prefix)
{
	if (strncasecmp(*word, prefix, strlen(prefix)) != 0)
		return false;
	*word += strlen(prefix);
	return true;
}

/* False unless the word is all digits. A value past 32 bits stays past them. */
static bool read_digits(const char *word, int base, uint64_t *value)
{
	char *end;

	*value = strtoull(word, &end, base);
	return isdigit((unsigned char)*word) && !*skip_space(end);
}

int own_parse_id(const char *name, const char *text, id_t *id, struct err *e)
{
	const char *word = skip_space(text);
	bool negative = skip_prefix(&word, "-");
	const char *fault;
	uint64_t value;

	if (!read_digits(word, 10, &value)) {
		fault = "is not a number";
	} else if (negative) {
		fault = "is negative";
	} else if (value > LARGEST_ID) {
		fault = "is too large";
	} else {
		*id = (id_t)value;
		return 0;
	}
	return err_set(e, ERR_INVALID, 0, "%s: '%.64s' %s; give a numeric id from 0 to %u", name,
		       text, fault, LARGEST_ID);
}

int own_parse_mode(const char *name, const char *text, mode_t *mode, struct err *e)
{
	const char *word = skip_space(text);
	uint64_t value;

	skip_prefix(&word, "0o");
	if (!read_digits(word, 8, &value) || value > 07777)
		return err_set(e, ERR_INVALID, 0,
			       "%s: '%.64s' is not a mode; give an octal number up to 7777, "
			       "such as 0750",
			       name, text);
	*mode = (mode_t)value;
	return 0;
}

/* Its position among `names`, or -1. */
static int find_word(const char *text, const char *const *names, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		const char *word = skip_space(text);

		if (skip_prefix(&word, names[i]) && !*skip_space(word))
			return (int)i;
	}
	return -1;
}

int own_parse_change(const char *name, const char *text, enum own_change *change, struct err *e)
{
	int found = find_word(text, change_names, ARRAY_SIZE(change_names));

	if (found < 0)
		return err_set(e, ERR_INVALID, 0,
			       "%s: '%.64s' is not Always, OnRootMismatch or RootOnly", name, text);
	*change = (enum own_change)found;
	return 0;
}

int own_parse_method(const char *name, const char *text, enum own_method *method, struct err *e)
{
	int found = find_word(text, method_names, ARRAY_SIZE(method_names));

	if (found < 0)
		return err_set(e, ERR_INVALID, 0, "%s: '%.64s' is not walk, map or auto", name,
			       text);
	*method = (enum own_method)found;
	return 0;
}

const char *own_method_name(enum own_method method)
{
	return method_names[method];
}

const char *own_change_name(enum own_change change)
{
	return change_names[change];
}

bool ownership_spec_equal(const struct ownership_spec *a, const struct ownership_spec *b)
{
	return a->has_owner == b->has_owner && (!a->has_owner || a->owner == b->owner) &&
	       a->has_group == b->has_group && (!a->has_group || a->group == b->group) &&
	       a->has_mode == b->has_mode && (!a->has_mode || a->mode == b->mode) &&
	       a->change == b->change && a->method == b->method &&
	       a->group_only_by_map == b->group_only_by_map;
}
