#include "supervisor/tools/flexvolume/init.h"

#include <fcntl.h>
#include <jansson.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "nsutil/capture.h"
#include "nsutil/child.h"
#include "nsutil/fd.h"
#include "supervisor/worker/children.h"

enum {
	OUTPUT_LIMIT = 1 << 20,
	CANNOT_RUN = 127
};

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

int driver_call_init(const char *program, int64_t timeout_ms, struct err *e)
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
