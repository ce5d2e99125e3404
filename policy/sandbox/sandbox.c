#include "policy/sandbox/sandbox.h"

#include <fcntl.h>
#include <linux/landlock.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "nsutil/device.h"
#include "nsutil/fault.h"
#include "nsutil/fd.h"
#include "nsutil/text.h"
#include "policy/sandbox/mounts.h"

enum {
	LANDLOCK_WITH_REFER = 2,
	LANDLOCK_WITH_SCOPES = 6,
	SCOPE_SIGNAL = 1 << 1
};

static long landlock_version(void)
{
	return syscall(SYS_landlock_create_ruleset, NULL, 0, LANDLOCK_CREATE_RULESET_VERSION);
}

int sandbox_check(struct err *e)
{
	if (landlock_version() < LANDLOCK_WITH_REFER)
		return err_set(
			e, ERR_STATE, 0,
			"it needs Landlock (landlock_create_ruleset) of Linux 5.19 or later, which "
			"this kernel lacks or has not enabled with lsm=");

	AUTO_FD int sys = device_open_sysfs();
	if (sys < 0)
		return err_set(e, ERR_STATE, 0, "it needs sysfs to be mounted on /sys");
	return 0;
}

/* Any domain denies access to processes outside it. This one also forbids new device nodes. */
static int enter_landlock_domain(struct err *e)
{
	struct {
		uint64_t handled_access_fs, handled_access_net, scoped;
	} handled = {
		.handled_access_fs = LANDLOCK_ACCESS_FS_MAKE_BLOCK | LANDLOCK_ACCESS_FS_REFER,
		.scoped = landlock_version() >= LANDLOCK_WITH_SCOPES ? SCOPE_SIGNAL : 0,
	};
	AUTO_FD int ruleset =
		(int)syscall(SYS_landlock_create_ruleset, &handled, sizeof handled, 0);
	AUTO_FD int root = ruleset < 0 ? -1 : open("/", O_PATH | O_CLOEXEC);
	/* Unless a rule allows it, Landlock refuses every rename between directories. */
	struct landlock_path_beneath_attr rule = { LANDLOCK_ACCESS_FS_REFER, root };

	if (root < 0 ||
	    syscall(SYS_landlock_add_rule, ruleset, LANDLOCK_RULE_PATH_BENEATH, &rule, 0) < 0 ||
	    syscall(SYS_landlock_restrict_self, ruleset, 0) < 0)
		return err_sys(e, "cannot enter a Landlock domain");
	return 0;
}

static int protect_kernel_settings(const struct mount_table *table, struct err *e)
{
	static const char *const types[] = { "proc",     "sysfs",      "cgroup",   "cgroup2",
					     "debugfs",  "tracefs",    "configfs", "binfmt_misc",
					     "efivarfs", "securityfs", "bpf",      "fusectl",
					     NULL };
	struct mount_place mount;

	for (size_t i = 0; mount_table_entry(table, i, &mount); i++)
		if (text_is_among(mount.layer.fs_type, types) &&
		    sandbox_is_visible(table, &mount) &&
		    sandbox_restrict(AT_FDCWD, mount.point, AT_RECURSIVE, MOUNT_ATTR_RDONLY, e) < 0)
			return -1;
	return 0;
}

static int make_mounts(const struct sandbox *sandbox, const struct mntns *ns, struct err *e)
{
	AUTO_MOUNT_TABLE struct mount_table *before = mount_table_read(ns, e);

	if (!before || protect_kernel_settings(before, e) < 0 ||
	    sandbox_devices(sandbox, before, e) < 0)
		return -1;

	/* The last step must see what those did. */
	AUTO_MOUNT_TABLE struct mount_table *after = mount_table_read(ns, e);
	return after ? sandbox_files(sandbox, after, e) : -1;
}

int sandbox_enter(const struct sandbox *sandbox, struct err *e)
{
	AUTO_FREE char *cwd = getcwd(NULL, 0);
	AUTO_MNTNS struct mntns ns = MNTNS_CLOSED;

	CRASH_POINT("sandbox.entering");
	if (unshare(CLONE_NEWNS) < 0)
		return err_sys(e, "cannot make a mount namespace");
	if (mntns_open_own(&ns, e) < 0 || make_mounts(sandbox, &ns, e) < 0)
		return -1;
	/* The working directory may be one that has just been mounted over. */
	if ((!cwd || chdir(cwd) < 0) && chdir("/") < 0)
		return err_sys(e, "cannot change to '/'");
	return enter_landlock_domain(e);
}
