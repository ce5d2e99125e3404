#include "policy/grants.h"

#include <ctype.h>
#include <fnmatch.h>
#include <stdio.h>
#include <string.h>

#include "nsutil/path.h"
#include "policy/ioctls.h"

const char *const grant_keys[GRANT_KIND_COUNT] = {
	[GRANT_FILESYSTEM] = "filesystems", [GRANT_DEVICE] = "devices",
	[GRANT_DIRECTORY] = "directories",  [GRANT_FLAG] = "flags",
	[GRANT_IOCTL] = "ioctls",           [GRANT_WORKING_DIR] = "working-directories",
};

static bool is_path(enum grant_kind kind)
{
	return kind == GRANT_DIRECTORY || kind == GRANT_WORKING_DIR;
}

static bool consists_of(const char *text, const char *punctuation)
{
	for (const char *c = text; *c; c++)
		if (!isalnum((unsigned char)*c) && !strchr(punctuation, *c))
			return false;
	return *text && strcmp(text, "all") != 0;
}

/* NULL if the lower-case `name` is a good one. */
static const char *advice_on(enum grant_kind kind, const char *name)
{
	if (kind == GRANT_FILESYSTEM && !consists_of(name, "_-"))
		return "give a type without its subtype, such as ext4 or fuse";
	if (kind == GRANT_DEVICE && !consists_of(name, "_-*?[]!"))
		return "give the kernel's name or a pattern, such as fuse or 'sd*', without /dev/";
	if (kind == GRANT_FLAG && strcmp(name, "suid") != 0 && strcmp(name, "dev") != 0)
		return "use suid or dev";
	if (kind == GRANT_IOCTL && !brokered_ioctl_is_grant(name))
		return "use grow, freeze, trim or loop-capacity";
	return NULL;
}

int grants_normalize(enum grant_kind kind, const char *text, char out[PATH_MAX], struct err *e)
{
	if (is_path(kind)) {
		if (path_clean(out, text, strlen(text), e) < 0)
			return err_wrap(e, "'%.64s' cannot be a %s directory", text,
					kind == GRANT_DIRECTORY ? "data" : "working");
		return 0;
	}
	snprintf(out, PATH_MAX, "%s", text);
	for (char *c = out; *c; c++)
		*c = (char)tolower((unsigned char)*c);

	const char *advice = advice_on(kind, out);
	if (advice)
		return err_set(e, ERR_INVALID, 0, "unknown name '%.64s' in '%s'; %s", text,
			       grant_keys[kind], advice);
	return 0;
}

static char tag_of(enum grant_kind kind)
{
	return (char)('A' + kind);
}

bool grants_add(struct grants *grants, enum grant_kind kind, const char *name)
{
	size_t used = 0, size = strlen(name) + 1;

	for (const char *entry; *(entry = grants->packed + used); used += strlen(entry) + 1)
		if (entry[0] == tag_of(kind) && strcmp(entry + 1, name) == 0)
			return true;
	if (used + 1 + size >= sizeof grants->packed)
		return false;
	grants->packed[used] = tag_of(kind);
	memcpy(grants->packed + used + 1, name, size);
	return true;
}

const char *grants_next(const struct grants *grants, enum grant_kind kind, const char *name)
{
	for (const char *entry = name ? name + strlen(name) + 1 : grants->packed; *entry;
	     entry += strlen(entry) + 1)
		if (entry[0] == tag_of(kind))
			return entry + 1;
	return NULL;
}

static bool matches(enum grant_kind kind, const char *name, const char *thing)
{
	if (kind == GRANT_DEVICE)
		return fnmatch(name, thing, FNM_CASEFOLD) == 0;
	return is_path(kind) ? path_below(name, thing) != NULL : strcmp(name, thing) == 0;
}

bool grants_allow(const struct grants *grants, enum grant_kind kind, const char *thing)
{
	GRANTS_FOREACH(name, grants, kind)
		if (matches(kind, name, thing))
			return true;
	return false;
}
