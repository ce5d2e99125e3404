#include "supervisor/plugin/helpers.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "nsutil/dir.h"
#include "nsutil/fd.h"

enum {
	STAT_LIMIT = 4096,
	/* Of /proc/PID/stat, counted from the state, which follows the name. */
	FIELD_PARENT = 1,
	FIELD_START_TIME = 19
};

int64_t helpers_now(void)
{
	int64_t per_second = sysconf(_SC_CLK_TCK);
	struct timespec now;

	clock_gettime(CLOCK_BOOTTIME, &now);
	return now.tv_sec * per_second + now.tv_nsec * per_second / 1000000000;
}

static int64_t stat_field(const char *fields, int index)
{
	for (; fields && index > 0; index--)
		fields = strchr(fields + 1, ' ');
	return fields ? strtoll(fields, NULL, 10) : 0;
}

/* Returns 1, or 0 if the process has ended. */
static int read_helper(int proc_fd, pid_t pid, struct helper *helper, struct err *e)
{
	char path[32];

	snprintf(path, sizeof path, "%d/stat", pid);
	AUTO_FREE char *text = file_read(proc_fd, path, STAT_LIMIT, NULL, e);
	if (!text)
		return e->sys == ENOENT || e->sys == ESRCH ? 0 : -1;

	const char *name = strchr(text, '('), *name_end = strrchr(text, ')');
	if (!name || !name_end || strncmp(name_end, ") Z", strlen(") Z")) == 0)
		return 0;

	const char *fields = name_end + strlen(") ");
	*helper = (struct helper){ .pid = pid,
				   .parent = (pid_t)stat_field(fields, FIELD_PARENT),
				   .started = stat_field(fields, FIELD_START_TIME) };
	snprintf(helper->name, sizeof helper->name, "%.*s", (int)(name_end - name - 1), name + 1);
	return 1;
}

static int add_process(int proc_fd, pid_t pid, struct helpers *found, struct err *e)
{
	struct helper *list = reallocarray(found->list, found->count + 1, sizeof *list);

	if (!list)
		return err_nomem(e);
	found->list = list;

	int result = read_helper(proc_fd, pid, &list[found->count], e);
	found->count += result > 0;
	return result;
}

static int list_session(int proc_fd, pid_t plugin, struct helpers *found, struct err *e)
{
	AUTO_DIR DIR *processes = dir_open(proc_fd, ".", 0);
	int result = 0;

	if (!processes)
		return err_sys(e, "cannot list processes");
	for (pid_t pid; result >= 0 && (pid = dir_next_pid(processes));)
		if (pid != plugin && getsid(pid) == plugin)
			result = add_process(proc_fd, pid, found, e);
	return result;
}

static const struct helper *find_pid(const struct helpers *found, pid_t pid)
{
	for (size_t i = 0; i < found->count; i++)
		if (found->list[i].pid == pid)
			return &found->list[i];
	return NULL;
}

static pid_t find_tree(const struct helpers *found, const struct helper *helper)
{
	/* Bounded, since the list was not read at one instant. */
	for (size_t depth = 0; depth < found->count; depth++)
		helper = find_pid(found, helper->parent) ?: helper;
	return helper->pid;
}

/* Reads the links only: a stat() could hang on a volume. */
static bool serves_fuse(int proc_fd, pid_t pid)
{
	static const char device[] = "/dev/fuse";
	char path[32], link[PATH_MAX];
	bool serves = false;

	snprintf(path, sizeof path, "%d/fd", pid);

	AUTO_DIR DIR *fds = dir_open(proc_fd, path, 0);
	for (const char *name; fds && !serves && (name = dir_next(fds));) {
		ssize_t length = readlinkat(dirfd(fds), name, link, sizeof link);

		serves = length > 0 && memmem(link, length, device, strlen(device));
	}
	return serves;
}

static void drop_fuse_trees(int proc_fd, struct helpers *found)
{
	struct helper *list = found->list;
	size_t kept = 0;

	for (size_t i = 0; i < found->count; i++) {
		pid_t tree = list[i].tree;

		if (!tree || !serves_fuse(proc_fd, list[i].pid))
			continue;
		for (size_t j = 0; j < found->count; j++)
			if (list[j].tree == tree)
				list[j].tree = 0;
	}
	for (size_t i = 0; i < found->count; i++)
		if (list[i].tree)
			list[kept++] = list[i];
	found->count = kept;
}

int helpers_find(int proc_fd, pid_t plugin, struct helpers *found, struct err *e)
{
	*found = (struct helpers){ 0 };
	if (list_session(proc_fd, plugin, found, e) < 0) {
		free(found->list);
		*found = (struct helpers){ 0 };
		return err_wrap(e, "cannot look for the plugin's helpers");
	}
	for (size_t i = 0; i < found->count; i++)
		found->list[i].tree = find_tree(found, &found->list[i]);
	drop_fuse_trees(proc_fd, found);
	return 0;
}

void helper_read_arguments(int proc_fd, const struct helper *helper, struct helper_arguments *out)
{
	char file[32];

	snprintf(file, sizeof file, "%d/cmdline", helper->pid);

	AUTO_FD int fd = openat(proc_fd, file, O_RDONLY | O_CLOEXEC);
	ssize_t size = fd < 0 ? -1 : read(fd, out->words, sizeof out->words - 1);
	out->size = size > 0 ? size : 0;
	out->words[out->size] = '\0';
}

bool arguments_name_path(const struct helper_arguments *arguments, const char *path)
{
	const char *end = arguments->words + arguments->size;
	size_t length = strlen(path);

	/* A path may stand in a shell's command or a list of options. strchr() finds NUL too. */
	for (const char *at = arguments->words; (at = memmem(at, end - at, path, length)); at++)
		if (strchr("/ ,;'\"\n", at[length]))
			return true;
	return false;
}
