#include "supervisor/tools/survey/files.h"

#include <dirent.h>
#include <fnmatch.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

static int is_entry(const struct dirent *entry)
{
	return strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0;
}

int files_each(const char *dir, const char *pattern, bool deep, file_visitor *visit, void *arg,
	       struct err *e)
{
	struct dirent **entries;
	int count = scandir(dir, &entries, is_entry, alphasort), result = 0;

	if (count < 0)
		return errno == ENOENT ? 0 : err_sys(e, "cannot read '%s'", dir);
	for (int i = 0; i < count && result == 0; i++) {
		const char *name = entries[i]->d_name;
		struct stat status;
		char *path;

		if (asprintf(&path, "%s%s%s", dir, dir[strlen(dir) - 1] == '/' ? "" : "/", name) <
		    0) {
			result = err_nomem(e);
			break;
		}
		if (deep && lstat(path, &status) == 0 && S_ISDIR(status.st_mode))
			result = files_each(path, pattern, deep, visit, arg, e);
		else if (fnmatch(pattern, name, 0) == 0 && stat(path, &status) == 0 &&
			 S_ISREG(status.st_mode))
			result = visit(path, arg, e);
		free(path);
	}
	while (count > 0)
		free(entries[--count]);
	free(entries);
	return result;
}
