#include "supervisor/worker/program.h"

#include <fcntl.h>
#include <link.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "nsutil/child.h"
#include "nsutil/fd.h"
#include "supervisor/worker/bundle.h"

#define FD_PATH "/proc/self/fd/%d"

enum {
	FILES_MAX = 64,
	FD_PATH_SIZE = 32,
	FIRST_GIVEN_FD = 3,
	HEADERS_SIZE = 1024 /* the start of an ELF file, with its build id */
};

/* In the order in which they were loaded, so the program comes first. */
static struct loaded_files {
	int fds[FILES_MAX];
	struct stat opened_as[FILES_MAX];
	int count;
	int loader_fd;
} files;

static int open_file(struct dl_phdr_info *object, size_t size, void *arg)
{
	(void)size;
	struct err *e = arg;
	bool is_loader = object->dlpi_addr == _r_debug.r_ldbase;
	char path[PATH_MAX], headers[HEADERS_SIZE];

	if (files.count == 0)
		bundle_program(path);
	else if (is_loader && bundle_is_running())
		strcpy(path, "/proc/self/exe");
	else if (strchr(object->dlpi_name, '/'))
		snprintf(path, sizeof path, "%s", object->dlpi_name);
	else
		return 0; /* the vDSO */
	if (files.count == FILES_MAX)
		return err_set(e, ERR_STATE, 0, "nssup has more than %d libraries", FILES_MAX);

	AUTO_FD int low = open(path, O_RDONLY | O_CLOEXEC);
	AUTO_FD int fd = low < 0 ? -1 : fcntl(low, F_DUPFD_CLOEXEC, FIRST_GIVEN_FD + CHILD_MAX_FDS);
	if (fd < 0 || fstat(fd, &files.opened_as[files.count]) < 0)
		return err_sys(e, "cannot open nssup's own file '%s'", path);

	const char *loaded = (const char *)object->dlpi_phdr - sizeof(ElfW(Ehdr));
	if (read(fd, headers, sizeof headers) != sizeof headers ||
	    memcmp(headers, loaded, sizeof headers) != 0)
		return err_set(e, ERR_STATE, 0,
			       "'%s' was replaced as nssup started; start it again", path);
	if (is_loader)
		files.loader_fd = fd;
	files.fds[files.count++] = fd_take(&fd);
	return 0;
}

int program_open(struct err *e)
{
	if (files.count > 0 || dl_iterate_phdr(open_file, e) == 0)
		return 0;
	while (files.count > 0)
		fd_close(&files.fds[--files.count]);
	return -1;
}

static int check_unwritten(struct err *e)
{
	for (int i = 0; i < files.count; i++) {
		const struct stat *before = &files.opened_as[i];
		struct stat now;

		if (fstat(files.fds[i], &now) < 0)
			return err_sys(e, "cannot look at nssup's own files");
		if (now.st_size != before->st_size ||
		    now.st_mtim.tv_sec != before->st_mtim.tv_sec ||
		    now.st_mtim.tv_nsec != before->st_mtim.tv_nsec)
			return err_set(e, ERR_PENDING, 0,
				       "nssup's program or one of its libraries has been written "
				       "to; restart nssup");
	}
	return 0;
}

/* The loader searches for no library that it has preloaded. */
static void list_libraries(char *setting)
{
	setting = stpcpy(setting, "LD_PRELOAD=");
	for (int i = 1; i < files.count; i++)
		if (files.fds[i] != files.loader_fd)
			setting += sprintf(setting, FD_PATH ":", files.fds[i]);
}

/* Ours, with `preload` in place of its loader settings. */
static char **make_environment(char *preload)
{
	size_t count = 0;

	while (environ[count])
		count++;

	char **entries = calloc(count + 2, sizeof *entries), **next = entries;
	if (!entries)
		return NULL;
	*next++ = preload;
	for (size_t i = 0; i < count; i++)
		if (!bundle_hides(environ[i]))
			*next++ = environ[i];
	return entries;
}

pid_t program_spawn(const char *const arguments[2], const int *fds, int count, struct err *e)
{
	char loader[FD_PATH_SIZE], program[FD_PATH_SIZE], preload[FILES_MAX * FD_PATH_SIZE];

	if (program_open(e) < 0 || check_unwritten(e) < 0)
		return -1;
	snprintf(loader, sizeof loader, FD_PATH, files.loader_fd);
	snprintf(program, sizeof program, FD_PATH, files.fds[0]);
	list_libraries(preload);

	AUTO_FREE char **environment = make_environment(preload);
	if (!environment)
		return err_nomem(e);

	const char *argv[] = { "nssup", program, arguments[0], arguments[1], NULL };
	struct child_extras extras = { environment, files.fds, files.count };
	pid_t pid = child_spawn(loader, argv, fds, count, FIRST_GIVEN_FD, &extras);
	return pid < 0 ? err_sys(e, "cannot run nssup") : pid;
}
