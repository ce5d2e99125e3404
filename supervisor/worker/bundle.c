#include "supervisor/worker/bundle.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

#include "nsutil/fd.h"
#include "nsutil/path.h"

static const char *launcher;

void bundle_init(void)
{
	launcher = getenv(BUNDLE_VARIABLE);
	if (!launcher)
		return;
	unsetenv(BUNDLE_VARIABLE);
	for (char **entry = environ; *entry; entry++)
		if (strncmp(*entry, BUNDLE_HIDDEN_PREFIX, strlen(BUNDLE_HIDDEN_PREFIX)) == 0 &&
		    bundle_hides(*entry + strlen(BUNDLE_HIDDEN_PREFIX)))
			*entry += strlen(BUNDLE_HIDDEN_PREFIX);
	prctl(PR_SET_NAME, "nssup", 0, 0, 0);
}

const char *bundle_self(void)
{
	return launcher ? launcher : "/proc/self/exe";
}

bool bundle_is_running(void)
{
	return launcher != NULL;
}

void bundle_program(char path[PATH_MAX])
{
	if (launcher)
		snprintf(path, PATH_MAX, "%.*s/" BUNDLE_PROGRAM,
			 (int)path_parent_length(launcher, strlen(launcher)), launcher);
	else
		snprintf(path, PATH_MAX, "%s", bundle_self());
}

int bundle_find(char dir[PATH_MAX], struct err *e)
{
	if (!realpath(bundle_self(), dir))
		return err_sys(e, "cannot find nssup's own file");

	char *name = strrchr(dir, '/');
	snprintf(name, dir + PATH_MAX - name, "%s", launcher ? "/" : "/dist");
	if (access(dir, F_OK) == 0)
		return 0;

	char *parent = memrchr(dir, '/', name - dir);
	if (parent && strncmp(parent, "/bin/", strlen("/bin/")) == 0)
		snprintf(parent, dir + PATH_MAX - parent, "/lib/nssup");
	if (access(dir, F_OK) < 0)
		return err_set(e, ERR_STATE, 0,
			       "there is no bundle at '%s'; run 'make dist', and use the nssup in "
			       "build/dist or in the tarball",
			       dir);
	return 0;
}

static int copy_file(int from_dir, int to_dir, const char *name, struct err *e)
{
	static const char draft[] = ".nssup-new";
	struct stat st;
	ssize_t sent;

	AUTO_FD int from = openat(from_dir, name, O_RDONLY | O_CLOEXEC);
	if (from < 0 || fstat(from, &st) < 0)
		return err_sys(e, "cannot read '%s'", name);

	unlinkat(to_dir, draft, 0);
	AUTO_FD int to = openat(to_dir, draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	if (to < 0)
		return err_sys(e, "cannot write '%s'", name);
	do
		sent = sendfile(to, from, NULL, INT_MAX);
	while (sent > 0);
	if (sent == 0 && fchmod(to, st.st_mode & S_IXUSR ? 0755 : 0644) == 0 &&
	    renameat(to_dir, draft, to_dir, name) == 0)
		return 0;
	err_fill(e, ERR_INTERNAL, errno, "cannot write '%s'", name);
	unlinkat(to_dir, draft, 0);
	return -1;
}

static int make_dir(int dir_fd, const char *path, int flags, struct err *e)
{
	bool made = mkdirat(dir_fd, path, 0755) == 0;

	if (!made && errno != EEXIST)
		return err_sys(e, "cannot create '%s'", path);

	AUTO_FD int fd = openat(dir_fd, path, O_RDONLY | O_DIRECTORY | O_CLOEXEC | flags);
	if (fd < 0 || (made && fchmod(fd, 0755) < 0))
		return err_sys(e, "cannot open '%s'", path);
	return fd_take(&fd);
}

static int is_visible(const struct dirent *entry)
{
	return entry->d_name[0] != '.';
}

static int copy_dir(int from_dir, int to_dir, const char *name, struct err *e)
{
	struct dirent **entries;

	AUTO_FD int from = openat(from_dir, name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (from < 0)
		return err_sys(e, "cannot read '%s'", name);
	AUTO_FD int to = make_dir(to_dir, name, O_NOFOLLOW, e);
	if (to < 0)
		return -1;

	int count = scandirat(from, ".", &entries, is_visible, NULL), result = 0;
	if (count < 0)
		return err_sys(e, "cannot list '%s'", name);
	for (int i = 0; i < count; i++) {
		if (result == 0)
			result = copy_file(from, to, entries[i]->d_name, e);
		free(entries[i]);
	}
	free(entries);
	return result;
}

int bundle_copy(int dir_fd, const char *path, struct err *e)
{
	char source[PATH_MAX];

	if (bundle_find(source, e) < 0)
		return -1;

	AUTO_FD int from = open(source, O_PATH | O_DIRECTORY | O_CLOEXEC);
	if (from < 0)
		return err_sys(e, "cannot open '%s'", source);
	AUTO_FD int to = make_dir(dir_fd, path, 0, e);
	if (to < 0)
		return -1;
	/* The launcher comes last: where it is, the rest is too. */
	if (copy_dir(from, to, "lib", e) < 0 || copy_dir(from, to, "licenses", e) < 0 ||
	    copy_file(from, to, BUNDLE_LAUNCHER, e) < 0)
		return err_wrap(e, "cannot copy the bundle '%s' to '%s'", source, path);
	return 0;
}
