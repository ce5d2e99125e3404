#include "supervisor/container/share.h"

#include <string.h>

#include "nsutil/path.h"

int share_split(const char *text, char host_dir[PATH_MAX], char dir[PATH_MAX], struct err *e)
{
	const char *colon = strstr(text, ":/");

	if (*text != '/' || !colon || strchr(colon + 1, ':'))
		return err_set(e, ERR_INVALID, 0,
			       "cannot share '%.200s': expected HOSTDIR:DIR, two absolute paths",
			       text);
	if (path_clean(host_dir, text, colon - text, e) < 0 ||
	    path_clean(dir, colon + 1, strlen(colon + 1), e) < 0)
		return err_wrap(e, "cannot share '%.200s'", text);
	return 0;
}

int share_parse(const char *text, char host_dir[PATH_MAX], char dir[PATH_MAX], struct err *e)
{
	char given[PATH_MAX];

	if (share_split(text, given, dir, e) < 0)
		return -1;
	return path_resolve(host_dir, given, e) < 0 ? err_wrap(e, "cannot share '%.200s'", text)
						    : 0;
}

int shares_check_apart(const struct text_list *shares, const char *state_dir, struct err *e)
{
	char host_dir[PATH_MAX], dir[PATH_MAX];

	for (size_t i = 0; i < shares->count; i++) {
		if (share_parse(shares->items[i], host_dir, dir, e) < 0)
			return -1;
		if (state_dir && path_overlaps(host_dir, state_dir))
			return err_set(
				e, ERR_INVALID, 0,
				"the state directory '%s' and the shared '%s' are nested, so "
				"the container could rewrite the checkpoint; move them apart",
				state_dir, host_dir);
	}
	return 0;
}
