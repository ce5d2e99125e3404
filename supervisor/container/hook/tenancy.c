#include "supervisor/container/hook/tenancy.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/pidfd.h>
#include <unistd.h>

#include "nsutil/container.h"
#include "nsutil/fd.h"

#define RECORD "container"

enum {
	EXIT_PATIENCE_MS = 2000
};

struct tenant {
	int supervisor; /* a pidfd, or -1 if none runs */
	json_t *record;
	const char *id, *bundle;
	int pid;
};

int tenancy_begin(int state_dir_fd, const struct oci_state *state, struct err *e)
{
	json_auto_t *record = json_pack("{s:s, s:s, s:i}", "id", state->id, "bundle", state->bundle,
					"pid", (int)state->pid);
	AUTO_FD int fd = openat(state_dir_fd, RECORD,
				O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0600);

	/* Written first, so that whoever sees our lock reads our container. */
	if (fd < 0 || json_dumpfd(record, fd, 0) < 0 ||
	    fcntl(fd, F_SETLKW, &(struct flock){ .l_type = F_WRLCK }) < 0)
		return err_sys(e, "cannot write '" RECORD "' in the state directory");
	return fd_take(&fd);
}

static pid_t lock_holder(int fd)
{
	struct flock lock = { .l_type = F_WRLCK };

	return fcntl(fd, F_GETLK, &lock) == 0 && lock.l_type != F_UNLCK ? lock.l_pid : 0;
}

static void tenant_clear(struct tenant *tenant)
{
	fd_close(&tenant->supervisor);
	json_decref(tenant->record);
}

static bool find_tenant(const char *state_dir, struct tenant *tenant)
{
	AUTO_FD int dir = open(state_dir, O_PATH | O_DIRECTORY | O_CLOEXEC);
	AUTO_FD int fd = openat(dir, RECORD, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
	pid_t holder = lock_holder(fd);

	if (holder <= 0)
		return false;
	tenant->supervisor = pidfd_open(holder, 0);
	tenant->record = json_loadfd(fd, 0, NULL);
	/* If it holds the lock still, its id was not recycled before it was pinned. */
	return tenant->supervisor >= 0 && lock_holder(fd) == holder &&
	       json_unpack(tenant->record, "{s:s, s:s, s:i}", "id", &tenant->id, "bundle",
			   &tenant->bundle, "pid", &tenant->pid) == 0;
}

static bool has_ended(const struct tenant *tenant)
{
	AUTO_FD int container = pidfd_open(tenant->pid, 0);

	return container < 0 || pidfd_has_ended(container, 0);
}

static int evict(const struct tenant *tenant, const struct settings *settings, struct err *e)
{
	pidfd_send_signal(tenant->supervisor, SIGTERM, NULL, 0);
	if (pidfd_has_ended(tenant->supervisor, (int)settings->stop_timeout_ms + EXIT_PATIENCE_MS))
		return 0;
	pidfd_send_signal(tenant->supervisor, SIGKILL, NULL, 0);
	if (pidfd_has_ended(tenant->supervisor, EXIT_PATIENCE_MS))
		return 0;
	return err_set(e, ERR_STATE, 0,
		       "the supervisor in '%s' does not end, even when killed; check the disk of "
		       "that directory",
		       settings->state_dir);
}

int tenancy_make_way(const struct settings *settings, const struct oci_state *state, struct err *e)
{
	__attribute__((cleanup(tenant_clear))) struct tenant tenant = { .supervisor = -1 };

	if (!find_tenant(settings->state_dir, &tenant))
		return 0;
	if (tenant.pid == state->pid && strcmp(tenant.id, state->id) == 0)
		return 1;
	if (has_ended(&tenant))
		return evict(&tenant, settings, e);
	return err_set(e, ERR_CONFLICT, 0,
		       "the state directory '%s' is in use for the container '%.64s'; stop that "
		       "one, or give each driver its own --state-dir",
		       settings->state_dir, tenant.id);
}

int tenancy_end(const struct settings *settings, const struct oci_state *state, struct err *e)
{
	__attribute__((cleanup(tenant_clear))) struct tenant tenant = { .supervisor = -1 };

	if (!find_tenant(settings->state_dir, &tenant) || strcmp(tenant.id, state->id) != 0)
		return 0;
	/* Ids are unique only within one runtime. */
	if (strcmp(tenant.bundle, state->bundle) != 0 && !has_ended(&tenant))
		return 0;
	return evict(&tenant, settings, e);
}
