#include "supervisor/config/value.h"

#include <ctype.h>
#include <string.h>

#include "proto/grpc/socket.h"
#include "supervisor/config/spelling.h"

#define LONGEST_DURATION_MS (7 * 24 * 3600 * INT64_C(1000))

struct unit {
	const char *name;
	int64_t factor;
};

static int find_choice(const char *text, const char *choices)
{
	for (int index = 0;; index++) {
		size_t length = strcspn(choices, "|");

		if (spelling_same(text, strlen(text), choices, length))
			return index;
		if (!choices[length])
			return -1;
		choices += length + 1;
	}
}

int value_choice(const char *text, const char *choices, int *index, struct err *e)
{
	int found = find_choice(text, choices);

	if (found < 0)
		return err_set(e, ERR_INVALID, 0, "'%.100s' is not one of %s", text, choices);
	*index = found;
	return 0;
}

int value_flag(const char *text, bool *flag, struct err *e)
{
	int found = find_choice(text, "false|true|no|yes|off|on|0|1");

	if (found < 0)
		return err_set(e, ERR_INVALID, 0, "'%.100s' is neither true nor false", text);
	*flag = found % 2;
	return 0;
}

/* Reads a number with up to three decimals and its unit, and moves *text past them. Rounds up, and
 * gives INT64_MAX for what is larger. Returns -1 if there is no such thing. */
static int64_t read_quantity(const char **text, const struct unit *units)
{
	const char *c = *text;
	int64_t whole = 0, thousandths = 0, total;

	if (!isdigit((unsigned char)*c))
		return -1;
	for (; isdigit((unsigned char)*c); c++)
		if (__builtin_mul_overflow(whole, 10, &whole) ||
		    __builtin_add_overflow(whole, *c - '0', &whole))
			whole = INT64_MAX;
	if (*c == '.' && isdigit((unsigned char)c[1])) {
		c++;
		for (int place = 100; place > 0 && isdigit((unsigned char)*c); place /= 10)
			thousandths += (*c++ - '0') * place;
		/* A unit must follow, so "1.000" is never a thousand misread as one. */
		if (!isalpha((unsigned char)c[*c == ' ']))
			return -1;
	}
	c += *c == ' ';

	size_t length = 0;
	while (isalpha((unsigned char)c[length]))
		length++;
	while (units->name && !spelling_same(c, length, units->name, strlen(units->name)))
		units++;
	if (!units->name)
		return -1;
	*text = c + length;
	if (__builtin_mul_overflow(whole, units->factor, &total) ||
	    __builtin_add_overflow(total, (thousandths * units->factor + 999) / 1000, &total))
		return INT64_MAX;
	return total;
}

int value_duration(const char *text, int64_t *ms, struct err *e)
{
	static const struct unit named[] = { { "ms", 1 },      { "s", 1000 },    { "m", 60000 },
					     { "min", 60000 }, { "h", 3600000 }, { 0 } };
	static const struct unit bare[] = { { "", 1000 }, { 0 } };
	const struct unit *units = text[strspn(text, "0123456789")] ? named : bare;
	const char *rest = text;
	int64_t total = 0;

	do {
		int64_t part = read_quantity(&rest, units);

		if (part < 0)
			return err_set(e, ERR_INVALID, 0,
				       "'%.100s' is not a time such as 500ms, 30s or 1h30m", text);
		if (part > LONGEST_DURATION_MS - total)
			return err_set(e, ERR_INVALID, 0, "'%.100s' is above the limit of 168h",
				       text);
		total += part;
	} while (*rest);
	*ms = total;
	return 0;
}

#define SIZE_UNIT(name, factor)                                                                    \
	{ name, factor },                                                                          \
	{                                                                                          \
		name "B", factor                                                                   \
	}
#define SIZE_UNITS(letter, decimal, bits)                                                          \
	SIZE_UNIT(letter, INT64_C(decimal)), SIZE_UNIT(letter "i", INT64_C(1) << (bits))

int value_size(const char *text, int64_t *bytes, struct err *e)
{
	static const struct unit units[] = {
		SIZE_UNIT("", 1),
		SIZE_UNITS("K", 1000, 10),
		SIZE_UNITS("M", 1000000, 20),
		SIZE_UNITS("G", 1000000000, 30),
		SIZE_UNITS("T", 1000000000000, 40),
		SIZE_UNITS("P", 1000000000000000, 50),
		{ 0 },
	};
	const char *rest = text;
	int64_t size = read_quantity(&rest, units);

	if (size < 0 || *rest)
		return err_set(e, ERR_INVALID, 0,
			       "'%.100s' is not a size such as 4096, 500M or 10Gi", text);
	if (size == INT64_MAX)
		return err_set(e, ERR_INVALID, 0,
			       "'%.100s' is too large; the limit is below 8192Pi", text);
	*bytes = size;
	return 0;
}

int value_socket(const char *text, const char **path, struct err *e)
{
	const char *rest = grpc_socket_path(text);
	bool other_scheme = rest == text && *text != '/' && strstr(text, "://");

	if (!*rest || other_scheme)
		return err_set(e, ERR_INVALID, 0,
			       "'%.100s' is not a Unix socket such as unix:///csi/csi.sock", text);
	*path = rest;
	return 0;
}

int value_pid(const char *text, pid_t *pid, struct err *e)
{
	long number = text[strspn(text, "0123456789")] ? 0 : strtol(text, NULL, 10);

	if (number < 1 || number > INT32_MAX)
		return err_set(e, ERR_INVALID, 0, "'%.100s' is not a process id", text);
	*pid = (pid_t)number;
	return 0;
}

int value_fs_type(const char *text, char type[FS_TYPE_SIZE], struct err *e)
{
	size_t length = 0;

	for (; length < FS_TYPE_SIZE - 1; length++) {
		unsigned char c = text[length];

		if (!isalnum(c) && !(length > 0 && c && strchr("._-", c)))
			break;
		type[length] = (char)tolower(c);
	}
	type[length] = '\0';
	if (length == 0 || text[length])
		return err_set(e, ERR_INVALID, 0, "'%.40s' is not a filesystem type, such as ext4",
			       text);
	return 0;
}
