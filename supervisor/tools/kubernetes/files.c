#include "supervisor/tools/kubernetes/files.h"

#include <dirent.h>
#include <fnmatch.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

static int is_entry(const struct dirent *entry)
{
	return strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0;
}

static bool is_of_kind(const char *path, enum files_kind kind)
{
	struct stat status;

	if (kind == FILES_DIRECTORIES)
		return lstat(path, &status) == 0 && S_ISDIR(status.st_mode);
	return stat(path, &status) == 0 && S_ISREG(status.st_mode);
}

int files_each(const char *dir, const char *pattern, enum files_kind kind, file_visitor *visit,
	       void *arg, struct err *e)
{
	struct dirent **entries;
	int count = scandir(dir, &entries, is_entry, alphasort), result = 0;

	if (count < 0)
		return errno == ENOENT ? 0 : err_sys(e, "cannot read '%s'", dir);
	for (int i = 0; i < count && result == 0; i++) {
		const char *name = entries[i]->d_name;
		AUTO_FREE char *path = NULL;

		if (asprintf(&path, "%s%s%s", dir, dir[strlen(dir) - 1] == '/' ? "" : "/", name) <
		    0)
			result = err_nomem(e);
		else if (kind == FILES_RECURSIVE && is_of_kind(path, FILES_DIRECTORIES))
			result = files_each(path, pattern, kind, visit, arg, e);
		else if (fnmatch(pattern, name, 0) == 0 && is_of_kind(path, kind))
			result = visit(path, arg, e);
	}
	while (count > 0)
		free(entries[--count]);
	free(entries);
	return result;
}
