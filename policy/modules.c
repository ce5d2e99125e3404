#include "policy/modules.h"

#include <fcntl.h>
#include <limits.h>
#include <net/if.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/capability.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "nsutil/child.h"
#include "nsutil/fd.h"
#include "nsutil/kernel.h"
#include "nsutil/log.h"

enum {
	MAX_LIST_BYTES = 1 << 20
};

/* Whether the file holds `wanted`, in which _ also stands for -. False if it cannot be read. */
static bool file_holds(const char *path, const char *wanted)
{
	struct err ignored;
	AUTO_FREE char *text = file_read(AT_FDCWD, path, MAX_LIST_BYTES, NULL, &ignored);

	for (char *dash = text; dash && (dash = strchr(dash, '-'));)
		*dash = '_';
	return text && strstr(text, wanted);
}

static bool is_present(const char *name)
{
	char path[PATH_MAX], wanted[PROFILE_MODULE_NAME_SIZE + 8];
	struct utsname system;

	snprintf(path, sizeof(path), "/sys/module/%s/initstate", name);
	if (access(path, F_OK) == 0)
		return file_holds(path, "live");

	/* What is built in shows in /sys only if it has parameters or a version. */
	snprintf(path, sizeof(path), "/sys/module/%s", name);
	snprintf(wanted, sizeof(wanted), "\t%s\n", name);
	if (access(path, F_OK) == 0 || file_holds("/proc/filesystems", wanted))
		return true;
	if (uname(&system) < 0)
		return false;
	snprintf(path, sizeof(path), "/lib/modules/%s/modules.builtin", system.release);
	snprintf(wanted, sizeof(wanted), "/%s.ko\n", name);
	return file_holds(path, wanted);
}

static int look_up_interface(const void *request)
{
	/* If allowed, away from the host's interfaces: one may well be called "ceph". */
	(void)unshare(CLONE_NEWNET);
	(void)ioctl(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0), SIOCGIFINDEX, request);
	return 0;
}

/* Asked about a network interface that does not exist, the kernel loads the module of that name
 * (dev_load() in net/core/dev_ioctl.c). It never says how that went. */
static int ask_kernel(const char *name, struct err *e)
{
	struct ifreq request = { 0 };

	if (snprintf(request.ifr_name, IFNAMSIZ, "%s", name) >= IFNAMSIZ)
		return err_set(e, ERR_STATE, 0, "nssup can load only names of up to %d characters",
			       IFNAMSIZ - 1);
	if (!kernel_grants(CAP_SYS_MODULE))
		return err_set(e, ERR_STATE, 0, "nssup lacks CAP_SYS_MODULE");
	/* ECHILD comes once it has ended, if whoever started us ignored SIGCHLD. */
	if (child_run(look_up_interface, &request) < 0 && errno != ECHILD)
		return err_set(e, ERR_STATE, errno, "cannot fork");
	return is_present(name) ? 0
				: err_set(e, ERR_STATE, 0, "the host's modprobe did not load it");
}

int modules_load(const struct profile *profile, struct err *e)
{
	for (size_t i = 0; i < profile->module_count; i++) {
		const char *name = profile->modules[i].name;

		if (is_present(name))
			continue;
		if (ask_kernel(name, e) < 0) {
			err_prepend(e, "cannot load kernel module '%s', which %s lists", name,
				    profile->modules[i].rule->origin);
			return err_hint(e, "run 'modprobe %s' on the host", name);
		}
		log_info("loaded kernel module '%s'", name);
	}
	return 0;
}
