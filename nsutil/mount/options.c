#include "nsutil/mount/options.h"

#include <libmount.h>
#include <string.h>

const char *mount_options_next(const char **rest, size_t *length)
{
	char *next = (char *)(*rest += strspn(*rest, ", ")), *name, *value;
	size_t value_length;

	if (mnt_optstr_next_option(&next, &name, length, &value, &value_length) != 0)
		return NULL;
	if (value)
		*length = (size_t)(value - name) + value_length;
	while (*length > 0 && name[*length - 1] == ' ')
		--*length;
	*rest = next;
	return name;
}
