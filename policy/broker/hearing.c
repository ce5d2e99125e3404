#include "policy/broker/hearing.h"

#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "nsutil/fault.h"
#include "nsutil/path.h"
#include "policy/quote.h"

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

static struct broker_answer ask(struct hearing *h, const struct broker_question *question)
{
	struct broker_answer answer =
		h->abandoned ? (struct broker_answer){ .abandon = true } : h->ask(question);

	h->abandoned = answer.abandon;
	return answer;
}

bool hearing_caller_waits(struct hearing *h)
{
	return ask(h, &(struct broker_question){ .topic = BROKER_CALLER }).waits;
}

int need_caller(struct hearing *h)
{
	hearing_caller_waits(h);
	return h->abandoned ? -ESRCH : 0;
}

enum standing hearing_standing(struct hearing *h, const struct spot *spot)
{
	return ask(h, &(struct broker_question){ .topic = BROKER_SPOT, .spot = *spot }).standing;
}

int refuse_standing(struct hearing *h, enum standing standing)
{
	if (standing == STANDING_OUTSIDE)
		return hearing_refuse(
			h, "that is not at or beneath a path that a call to it has named");
	return hearing_refuse(
		h, "a mount there was neither made for it nor there at its first brokered start");
}

int need_vpath(struct hearing *h, const struct spot *spot)
{
	enum standing standing = hearing_standing(h, spot);

	return standing < STANDING_GROUND ? refuse_standing(h, standing) : 0;
}

int need_owned_mount(struct hearing *h, const struct spot *spot, struct coming_mount coming)
{
	struct broker_answer answer =
		ask(h, &(struct broker_question){ BROKER_MOUNTING, *spot, coming });

	return answer.standing < STANDING_GROUND ? refuse_standing(h, answer.standing)
						 : -answer.error;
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

static enum standing ask_standing(void *arg, const struct spot *spot)
{
	return hearing_standing(arg, spot);
}

int need_none_foreign_beneath(struct hearing *h, const char *path)
{
	struct territory territory = { &h->request->grants, ask_standing, h };
	struct mount_table *table = hearing_read_table(h);
	struct mount_place mount;
	int result = table ? 0 : -EIO;

	for (size_t i = 0; result == 0 && mount_table_entry(table, i, &mount); i++)
		if (path_below(path, mount.point) &&
		    territory_standing(&territory, &mount) < STANDING_OWN_MOUNT)
			result = refuse_standing(h, STANDING_FOREIGN);
	mount_table_free(table);
	return result;
}

bool hearing_owns_filesystem(struct hearing *h, dev_t filesystem)
{
	struct territory territory = { &h->request->grants, ask_standing, h };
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
	/* Such as a node that the sandbox has shut, or one that the plugin has put in a volume. */
	if (error != EBUSY)
		return hearing_refuse(h, "that node does not open (%s)", strerror(error));
	return hearing_refuse(h, "the host has mounted or claimed that device");
}

int glance_at(int fd, struct glance *glance)
{
	const int flags = AT_EMPTY_PATH | AT_STATX_DONT_SYNC;
	struct statx status;

	/* Another user's FUSE mount answers only a request for nothing. */
	if (statx(fd, "", flags, STATX_TYPE | STATX_INO, &status) < 0 &&
	    statx(fd, "", flags, 0, &status) < 0)
		return -errno;
	*glance = (struct glance){
		.status.st_dev = makedev(status.stx_dev_major, status.stx_dev_minor),
		.status.st_rdev = makedev(status.stx_rdev_major, status.stx_rdev_minor),
		.status.st_ino = status.stx_mask & STATX_INO ? status.stx_ino : 0,
		.status.st_mode = status.stx_mask & STATX_TYPE ? status.stx_mode : 0,
		.mount_id = (int)status.stx_mnt_id,
		.mount_root = status.stx_attributes & STATX_ATTR_MOUNT_ROOT,
	};
	return 0;
}
