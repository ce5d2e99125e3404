/* Gets a hook's words to where the runtime's user will see them. */
#include "supervisor/container/hook/hook.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/pidfd.h>
#include <unistd.h>

#include "nsutil/fd.h"
#include "nsutil/path.h"
#include "supervisor/worker/json.h"

int hook_borrow_stderr(int pid_fd)
{
	AUTO_FD int theirs = pidfd_getfd(pid_fd, STDERR_FILENO, 0);

	return theirs < 0 || dup2(theirs, STDERR_FILENO) < 0 ? -1 : 0;
}

/* The value of an option among `size` bytes of words that each end in a NUL, or "". */
static const char *option_value(const char *words, size_t size, const char *name)
{
	size_t length = strlen(name);

	for (const char *word = words; word < words + size; word += strlen(word) + 1)
		if (strncmp(word, name, length) == 0 && (word[length] == '=' || !word[length]) &&
		    word + length < words + size)
			return word + length + 1;
	return "";
}

static void add_to_log(const char *path, const char *message)
{
	json_auto_t *entry = json_pack("{s:s, s:o}", "level", "error", "msg", report_text(message));
	AUTO_FD int log = open(path, O_WRONLY | O_APPEND | O_NONBLOCK | O_CLOEXEC);

	if (log >= 0 && json_dumpfd(entry, log, JSON_COMPACT) == 0)
		fd_write_all(log, "\n", 1);
}

void hook_tell_runtime(const struct err *e)
{
	pid_t parent = getppid();
	struct err ignored;
	char path[32];
	size_t size;

	if (!path_same_file(STDERR_FILENO, "", AT_FDCWD, "/dev/null"))
		return;
	/* Its process name may be that of the sealed copy which it runs. */
	snprintf(path, sizeof path, "/proc/%d/cmdline", parent);

	AUTO_FD int pid_fd = pidfd_open(parent, 0);
	AUTO_FREE char *words = file_read(AT_FDCWD, path, 1 << 16, &size, &ignored);
	if (!words || strncmp(basename(words), "crun", strlen("crun")) != 0 || getppid() != parent)
		return;
	hook_borrow_stderr(pid_fd);

	const char *log = option_value(words, size, "--log");
	if (*log == '/' && strcmp(option_value(words, size, "--log-format"), "json") == 0)
		add_to_log(log, e->msg);
}
