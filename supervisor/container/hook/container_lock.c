#include "supervisor/container/hook/container_lock.h"

#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/pidfd.h>
#include <unistd.h>

#include "nsutil/container.h"
#include "nsutil/fd.h"
#include "supervisor/plugin/endpoint.h"

#define RECORD "container"

enum {
	EXIT_TIMEOUT_MS = 2000
};

struct lock_holder {
	int supervisor; /* a pidfd, or -1 if none runs */
	json_t *record;
	const char *id, *bundle;
	int pid;
};

int container_lock_take(const char *dir, const struct oci_state *state, struct err *e)
{
	json_auto_t *record = json_pack("{s:s, s:s, s:i}", "id", state->id, "bundle", state->bundle,
					"pid", (int)state->pid);
	AUTO_FD int dir_fd = open(dir, O_PATH | O_DIRECTORY | O_CLOEXEC);
	AUTO_FD int fd =
		openat(dir_fd, RECORD, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0600);

	/* Written first, so that whoever sees our lock reads our container. */
	if (fd < 0 || json_dumpfd(record, fd, 0) < 0 ||
	    fcntl(fd, F_SETLKW, &(struct flock){ .l_type = F_WRLCK }) < 0)
		return err_sys(e, "cannot write '%s/" RECORD "'", dir);
	return fd_take(&fd);
}

void container_lock_remove(const char *dir)
{
	AUTO_FD int dir_fd = open(dir, O_PATH | O_DIRECTORY | O_CLOEXEC);

	unlinkat(dir_fd, RECORD, 0);
	rmdir(dir);
}

static pid_t holder_pid(int fd)
{
	struct flock lock = { .l_type = F_WRLCK };

	return fcntl(fd, F_GETLK, &lock) == 0 && lock.l_type != F_UNLCK ? lock.l_pid : 0;
}

static void holder_clear(struct lock_holder *holder)
{
	fd_close(&holder->supervisor);
	json_decref(holder->record);
}

static int open_record(const char *dir)
{
	AUTO_FD int dir_fd = open(dir, O_PATH | O_DIRECTORY | O_CLOEXEC);

	return openat(dir_fd, RECORD, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
}

static bool find_holder(const char *state_dir, struct lock_holder *holder)
{
	char other_dir[ENDPOINT_PATH_SIZE];
	AUTO_FD int fd = open_record(state_dir);

	if (holder_pid(fd) <= 0 &&
	    endpoint_control_dir(other_dir, state_dir, false, &(struct err){ 0 }) == 0) {
		fd_close(&fd);
		fd = open_record(other_dir);
	}

	pid_t pid = holder_pid(fd);
	if (pid <= 0)
		return false;
	holder->supervisor = pidfd_open(pid, 0);
	holder->record = json_loadfd(fd, 0, NULL);
	/* If it holds the lock still, its id was not recycled before it was pinned. */
	return holder->supervisor >= 0 && holder_pid(fd) == pid &&
	       json_unpack(holder->record, "{s:s, s:s, s:i}", "id", &holder->id, "bundle",
			   &holder->bundle, "pid", &holder->pid) == 0;
}

static bool container_has_ended(const struct lock_holder *holder)
{
	AUTO_FD int container = pidfd_open(holder->pid, 0);

	return container < 0 || pidfd_has_ended(container, 0);
}

static int stop_holder(const struct lock_holder *holder, const struct settings *settings,
		       struct err *e)
{
	pidfd_send_signal(holder->supervisor, SIGTERM, NULL, 0);
	if (pidfd_has_ended(holder->supervisor, (int)settings->stop_timeout_ms + EXIT_TIMEOUT_MS))
		return 0;
	pidfd_send_signal(holder->supervisor, SIGKILL, NULL, 0);
	if (pidfd_has_ended(holder->supervisor, EXIT_TIMEOUT_MS))
		return 0;
	return err_set(e, ERR_STATE, 0,
		       "the supervisor in '%s' does not end, even when killed; check the disk of "
		       "that directory",
		       settings->state_dir);
}

int container_lock_check(const struct settings *settings, const struct oci_state *state,
			 struct err *e)
{
	__attribute__((cleanup(holder_clear))) struct lock_holder holder = { .supervisor = -1 };

	if (!find_holder(settings->state_dir, &holder))
		return 0;
	if (holder.pid == state->pid && strcmp(holder.id, state->id) == 0)
		return 1;
	if (container_has_ended(&holder))
		return stop_holder(&holder, settings, e);
	return err_set(e, ERR_CONFLICT, 0,
		       "the state directory '%s' is in use for the container '%.64s'; stop that "
		       "one, or give each driver its own --state-dir",
		       settings->state_dir, holder.id);
}

int container_lock_stop_holder(const struct settings *settings, const struct oci_state *state,
			       struct err *e)
{
	__attribute__((cleanup(holder_clear))) struct lock_holder holder = { .supervisor = -1 };

	if (!find_holder(settings->state_dir, &holder) || strcmp(holder.id, state->id) != 0)
		return 0;
	/* Ids are unique only within one runtime. */
	if (strcmp(holder.bundle, state->bundle) != 0 && !container_has_ended(&holder))
		return 0;
	return stop_holder(&holder, settings, e);
}
