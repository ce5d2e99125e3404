#include "supervisor/tools/flexvolume/driver.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "nsutil/capture.h"
#include "nsutil/child.h"
#include "nsutil/fault.h"
#include "nsutil/fd.h"
#include "nsutil/log.h"
#include "nsutil/path.h"
#include "supervisor/tools/kubernetes/files.h"
#include "supervisor/worker/json.h"

#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-"

enum {
	DRIVER_MODE = 0755,
	OUTPUT_LIMIT = 1 << 20,
	CANNOT_RUN = 127,
	RELATIVE_SIZE = 2 * NAME_MAX + 4
};

static bool is_name(const char *text, size_t length)
{
	return length > 0 && strspn(text, NAME_CHARACTERS) == length && !strchr("._-", *text);
}

int driver_name_parse(struct driver_name *name, const char *text, struct err *e)
{
	size_t vendor = strcspn(text, "/~");
	const char *file = text[vendor] ? text + vendor + 1 : text;

	if (strlen(text) >= sizeof name->dir || !is_name(text, vendor) ||
	    !is_name(file, strlen(file)))
		return err_set(e, ERR_INVALID, 0,
			       "'%.100s' is not VENDOR/DRIVER; each is made of letters, digits, "
			       "'.', '_' and '-', and begins with a letter or digit, in at most "
			       "%zu characters",
			       text, sizeof name->dir - 1);
	snprintf(name->dir, sizeof name->dir, "%s", text);
	snprintf(name->file, sizeof name->file, "%s", file);
	if (text[vendor])
		name->dir[vendor] = '~';
	return 0;
}

/* The lock lets the hidden names be fixed, so that the next call clears what a killed one left. */
static int open_locked(const char *dir, struct err *e)
{
	AUTO_FD int fd = open(dir, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

	if (fd < 0 || TEMP_FAILURE_RETRY(flock(fd, LOCK_EX)) < 0)
		return err_sys(e, "cannot open and lock '%s'", dir);
	return fd_take(&fd);
}

static int open_driver_dir(int dir, const char *name)
{
	return openat(dir, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
}

static int copy_into(int subdir_fd, const char *name, int source, struct err *e)
{
	char chunk[1 << 16];
	ssize_t size;

	unlinkat(subdir_fd, name, 0);

	AUTO_FD int copy = openat(subdir_fd, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0700);
	if (copy < 0)
		return err_sys(e, "cannot create the copy");
	while ((size = TEMP_FAILURE_RETRY(read(source, chunk, sizeof chunk))) > 0)
		if (fd_write_all(copy, chunk, size) < 0)
			return err_sys(e, "cannot write the copy");
	if (size < 0)
		return err_sys(e, "cannot read the file");
	if (fchmod(copy, DRIVER_MODE) < 0 || fsync(copy) < 0 || fsync(subdir_fd) < 0)
		return err_sys(e, "cannot write the copy");
	return 0;
}

/* The kernel's own word for these is misleading. */
static const char *explain_failed_exec(const char *program, int error)
{
	AUTO_FD int fd = open(program, O_RDONLY | O_CLOEXEC);
	char head[256] = "";

	if (fd < 0 || read(fd, head, sizeof head - 1) < 0)
		return strerror(error);
	if (strncmp(head, "\xef\xbb\xbf", 3) == 0)
		return "it begins with a byte order mark; save it without one";
	if (strncmp(head, "#!", 2) == 0 && head[strcspn(head, "\r\n")] == '\r')
		return "its lines end in CRLF; save it with Unix line endings";
	if (error == ENOENT)
		return "its interpreter or loader is not on this machine";
	if (error == ENOEXEC)
		return "it is neither a program for this machine nor a script that begins with #!";
	return strerror(error);
}

static int exec_driver(int out, void *program)
{
	if (chdir("/") == 0 && dup2(out, STDOUT_FILENO) >= 0 && dup2(out, STDERR_FILENO) >= 0)
		execv(program, (char *[]){ program, "init", NULL });
	dprintf(out, "cannot run it: %s", explain_failed_exec(program, errno));
	return CANNOT_RUN;
}

/* Go matches keys in any letter case, and the last one wins. */
static bool says_success(json_t *answer)
{
	const char *key, *status = "";
	json_t *value;

	json_object_foreach(answer, key, value)
		if (strcasecmp(key, "status") == 0)
			status = json_string_value(value) ?: "";
	return strcmp(status, "Success") == 0;
}

/* Checks as kubelet does: the program must exit with 0, and its standard output and error together
 * must be one JSON object whose status is "Success". */
static int call_init(const char *program, int64_t timeout_ms, struct err *e)
{
	struct capture call = { .work = exec_driver,
				.arg = (void *)program,
				.timeout_ms = timeout_ms,
				.limit = OUTPUT_LIMIT };
	size_t size;
	int status;

	AUTO_FREE char *output = capture_run(&call, &size, &status, e);
	if (!output)
		return err_wrap(e, "its init call failed");

	json_auto_t *answer = json_loadb(output, size, 0, NULL);
	if (size > 0 && output[size - 1] == '\n')
		output[size - 1] = '\0';
	if (status != 0)
		return err_set(e, ERR_STATE, 0, "its init call ended with status %d: %.500s",
			       child_exit_status(status), *output ? output : "no output");
	if (!json_is_object(answer))
		return err_set(e, ERR_STATE, 0,
			       "its init call printed '%.500s'; kubelet needs one JSON object, and "
			       "nothing else on standard output or standard error",
			       output);
	if (!says_success(answer))
		return err_set(e, ERR_STATE, 0,
			       "its init call did not give the status \"Success\": %.500s", output);
	return 0;
}

/* A new driver is made in a hidden directory, which is then renamed: kubelet would complain of an
 * empty one. A replacement is a hidden file beside the old program and any helpers of it. */
struct installation {
	const char *dir;
	const struct driver_name *name;
	int dir_fd, source;
	bool replaces;
	char subdir[NAME_MAX + 1], file[NAME_MAX + 1];
	int64_t init_timeout_ms;
};

static int try_and_rename(const struct installation *job, int subdir_fd, struct err *e)
{
	char program[PATH_MAX + RELATIVE_SIZE];

	snprintf(program, sizeof program, "%s/%s/%s", job->dir, job->subdir, job->file);
	if (copy_into(subdir_fd, job->file, job->source, e) < 0 ||
	    call_init(program, job->init_timeout_ms, e) < 0)
		return -1;
	CRASH_POINT("flexvolume.rename.before");
	if ((job->replaces ? renameat(subdir_fd, job->file, subdir_fd, job->name->file)
			   : renameat(job->dir_fd, job->subdir, job->dir_fd, job->name->dir)) < 0)
		return err_sys(e, "cannot move the copy into place");
	CRASH_POINT("flexvolume.rename.after");
	if (fsync(job->replaces ? subdir_fd : job->dir_fd) < 0)
		log_warn("the driver may not outlast a power cut: %s", strerror(errno));
	return 0;
}

static int install(struct installation *job, struct err *e)
{
	job->replaces = faccessat(job->dir_fd, job->name->dir, F_OK, AT_SYMLINK_NOFOLLOW) == 0;
	snprintf(job->subdir, sizeof job->subdir, "%s%s", job->replaces ? "" : ".", job->name->dir);
	snprintf(job->file, sizeof job->file, "%s%s", job->replaces ? "." : "", job->name->file);
	if (!job->replaces && mkdirat(job->dir_fd, job->subdir, DRIVER_MODE) < 0 && errno != EEXIST)
		return err_sys(e, "cannot create a directory in '%s'", job->dir);

	AUTO_FD int subdir_fd = open_driver_dir(job->dir_fd, job->subdir);
	if (subdir_fd < 0)
		return err_sys(e, "cannot open '%s/%s'", job->dir, job->subdir);
	if (try_and_rename(job, subdir_fd, e) == 0)
		return 0;
	unlinkat(subdir_fd, job->file, 0);
	if (!job->replaces)
		unlinkat(job->dir_fd, job->subdir, AT_REMOVEDIR);
	return -1;
}

int driver_install(const char *dir, const struct driver_name *name, const char *file,
		   int64_t init_timeout_ms, struct err *e)
{
	AUTO_FD int source = open(file, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
	char resolved[PATH_MAX];
	struct stat status;

	if (source < 0 || fstat(source, &status) < 0)
		return err_set(e, ERR_INVALID, errno, "cannot open '%s'", file);
	if (!S_ISREG(status.st_mode))
		return err_set(e, ERR_INVALID, 0, "'%s' is not a regular file", file);
	umask(022);
	if (path_resolve(resolved, dir, e) < 0 ||
	    path_make_dirs(resolved, strlen(resolved), 0, DRIVER_MODE, e) < 0)
		return -1;

	AUTO_FD int dir_fd = open_locked(resolved, e);
	struct installation job = { .dir = resolved,
				    .name = name,
				    .dir_fd = dir_fd,
				    .source = source,
				    .init_timeout_ms = init_timeout_ms };
	if (dir_fd < 0 || install(&job, e) < 0)
		return err_wrap(e, "'%s' was not installed", file);
	return 0;
}

int driver_remove(const char *dir, const struct driver_name *name, struct err *e)
{
	AUTO_FD int dir_fd = open_locked(dir, e);
	if (dir_fd < 0)
		return e->sys == ENOENT ? 0 : -1;

	AUTO_FD int subdir_fd = open_driver_dir(dir_fd, name->dir);
	char hidden[NAME_MAX + 1];
	if (subdir_fd < 0)
		return errno == ENOENT ? 0 : err_sys(e, "cannot open '%s/%s'", dir, name->dir);
	if (unlinkat(subdir_fd, name->file, 0) < 0 && errno != ENOENT)
		return err_sys(e, "cannot remove '%s/%s/%s'", dir, name->dir, name->file);
	snprintf(hidden, sizeof hidden, ".%s", name->file);
	unlinkat(subdir_fd, hidden, 0);
	if (unlinkat(dir_fd, name->dir, AT_REMOVEDIR) == 0)
		return 1;
	if (errno != ENOTEMPTY && errno != EEXIST)
		return err_sys(e, "cannot remove '%s/%s'", dir, name->dir);
	log_warn("'%s/%s' holds other files, and stays", dir, name->dir);
	return 1;
}

static int add_driver(const char *dir, void *drivers, struct err *e)
{
	char name[NAME_MAX + 1], path[PATH_MAX + RELATIVE_SIZE];
	const char *tilde = strrchr(basename(dir), '~'), *state = "ok";
	struct stat status;

	snprintf(name, sizeof name, "%s", basename(dir));
	snprintf(path, sizeof path, "%s/%s", dir, tilde ? tilde + 1 : name);
	if (stat(path, &status) < 0)
		state = "missing";
	else if (!S_ISREG(status.st_mode) || access(path, X_OK) < 0)
		state = "not-executable";
	for (char *c = name; (c = strchr(c, '~'));)
		*c = '/';

	json_t *driver = json_pack("{s:o, s:s, s:o}", "name", report_text(name), "state", state,
				   "path", report_text(path));
	return json_array_append_new(drivers, driver) < 0 ? err_nomem(e) : 0;
}

int driver_list(const char *dir, json_t *drivers, struct err *e)
{
	return files_each(dir, "[!.]*", FILES_DIRECTORIES, add_driver, drivers, e);
}
