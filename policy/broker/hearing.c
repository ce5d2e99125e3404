#include "policy/broker/hearing.h"

#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "nsutil/fault.h"
#include "policy/quote.h"
#include "policy/territory.h"

enum {
	CLAIM_RETRIES = 3,
	CLAIM_PAUSE_MS = 20
};

int hearing_go_home(struct hearing *h)
{
	return enter_namespace(h->home_ns, h->home_root);
}

void hearing_describe(struct hearing *h, const char *fmt, ...)
{
	va_list args;

	va_start(args, fmt);
	vsnprintf(h->action, sizeof h->action, fmt, args);
	va_end(args);
}

PRINTF_LIKE(2, 0) static int refuse(struct hearing *h, const char *fmt, va_list args)
{
	char *line = h->outcome->refusal;
	int used = snprintf(line, sizeof h->outcome->refusal, "%s: ", h->action);

	vsnprintf(line + used, sizeof h->outcome->refusal - used, fmt, args);
	return -EPERM;
}

int hearing_refuse(struct hearing *h, const char *fmt, ...)
{
	va_list args;

	va_start(args, fmt);
	refuse(h, fmt, args);
	va_end(args);

	size_t used = strlen(h->outcome->refusal);
	snprintf(h->outcome->refusal + used, sizeof h->outcome->refusal - used,
		 "; no line of a profile allows that");
	return -EPERM;
}

PRINTF_LIKE(2, 3) static int refuse_for_now(struct hearing *h, const char *fmt, ...)
{
	va_list args;

	va_start(args, fmt);
	int result = refuse(h, fmt, args);
	va_end(args);
	return result;
}

bool hearing_is_site(struct hearing *h, const char *path)
{
	enum broker_answer answer = h->abandoned ? BROKER_ABANDON : h->ask(path);

	h->abandoned = answer == BROKER_ABANDON;
	return answer == BROKER_YES;
}

bool hearing_caller_waits(struct hearing *h)
{
	return hearing_is_site(h, "");
}

int need_caller(struct hearing *h)
{
	hearing_caller_waits(h);
	return h->abandoned ? -ESRCH : 0;
}

int need_site(struct hearing *h, const char *path)
{
	if (hearing_is_site(h, path))
		return 0;
	return hearing_refuse(h, "that is not at or beneath a path that a call to it has named");
}

bool hearing_has_grant(struct hearing *h, enum grant_kind kind, const char *thing)
{
	bool granted = grants_cover(&h->request->grants, kind, thing);

	if (granted && h->request->learning)
		grants_add(&h->outcome->used, kind, thing);
	return granted;
}

int need_grant(struct hearing *h, enum grant_kind kind, const char *thing)
{
	char quoted[400];

	if (hearing_has_grant(h, kind, thing) ||
	    (h->request->learning && grants_add(&h->outcome->used, kind, thing)))
		return 0;
	return refuse_for_now(h, "to allow it, add 'broker: {%s: [{allow: %s, reason: WHY}]}'",
			      grant_keys[kind], quote_yaml(quoted, sizeof quoted, thing));
}

struct mount_table *hearing_read_table(const struct hearing *h)
{
	struct mntns here = MNTNS_CLOSED;
	struct err ignored;

	here.proc_fd = h->caller.proc_fd;
	return mount_table_read(&here, &ignored);
}

static bool ask_site(void *arg, const char *path)
{
	return hearing_is_site(arg, path);
}

bool hearing_owns_filesystem(struct hearing *h, dev_t filesystem)
{
	struct territory territory = { &h->request->grants, ask_site, h };
	struct mount_table *table = hearing_read_table(h);
	bool owns = table && territory_tenure(&territory, table, filesystem) == TENURE_PLUGIN;

	mount_table_free(table);
	return owns && !h->abandoned;
}

int need_own_filesystem(struct hearing *h, dev_t filesystem)
{
	if (hearing_owns_filesystem(h, filesystem))
		return 0;
	return hearing_refuse(h, "that filesystem is the host's, not one of its volumes");
}

int need_device(struct hearing *h, const struct stat *node)
{
	char name[NAME_MAX + 1];

	if (!device_name(node, name))
		return hearing_refuse(h, "/sys knows no device %u:%u", major(node->st_rdev),
				      minor(node->st_rdev));
	return need_grant(h, GRANT_DEVICE, name);
}

int need_free_device(struct hearing *h, int fd, const struct stat *node)
{
	char link[32];

	snprintf(link, sizeof link, "self/fd/%d", fd);

	int error = device_try_claim(h->caller.proc_fd, link);
	if (!error || (error == EBUSY && hearing_owns_filesystem(h, node->st_rdev)))
		return 0;
	/* Another worker may have claimed it only for a look. */
	for (int tries = 0; error == EBUSY && tries < CLAIM_RETRIES; tries++) {
		CRASH_POINT("broker.device_busy");
		usleep(CLAIM_PAUSE_MS * 1000);
		error = device_try_claim(h->caller.proc_fd, link);
	}
	if (!error)
		return 0;
	/* Such as a node that the shield has shut, or one that the plugin has put in a volume. */
	if (error != EBUSY)
		return hearing_refuse(h, "that node does not open (%s)", strerror(error));
	return hearing_refuse(h, "the host has mounted or claimed that device");
}

int glance_at(int fd, struct glance *glance)
{
	const int flags = AT_EMPTY_PATH | AT_STATX_DONT_SYNC;
	struct statx status;

	/* Another user's FUSE mount answers only a request for nothing. */
	if (statx(fd, "", flags, STATX_TYPE, &status) < 0 && statx(fd, "", flags, 0, &status) < 0)
		return -errno;
	*glance = (struct glance){
		.status.st_dev = makedev(status.stx_dev_major, status.stx_dev_minor),
		.status.st_rdev = makedev(status.stx_rdev_major, status.stx_rdev_minor),
		.status.st_mode = status.stx_mask & STATX_TYPE ? status.stx_mode : 0,
		.mount_id = (int)status.stx_mnt_id,
		.mount_root = status.stx_attributes & STATX_ATTR_MOUNT_ROOT,
	};
	return 0;
}
