#include "policy/helpers.h"

#include <linux/capability.h>
#include <stdio.h>
#include <string.h>

#include "nsutil/util.h"
#include "policy/names.h"

#define CAP(name) BIT(CAP_##name)

static const struct failure {
	const char *helper;
	const char *says[2]; /* both of these */
	uint64_t needs;
	const char *profile; /* the built-in one that has what it needs */
} failures[] = {
	{ "mount.cifs",
	  { "Unable to apply new capability set", "" },
	  CAP(SYS_ADMIN) | CAP(DAC_READ_SEARCH),
	  "smb" },
	{ "rpc.statd",
	  { "rpc.statd is not running", "" },
	  CAP(SETUID) | CAP(SETGID) | CAP(SETPCAP) | CAP(NET_BIND_SERVICE),
	  "nfs-unbrokered" },
	/* "cannot" in coreutils, and "can't" in BusyBox. */
	{ "chroot",
	  { "t change root directory", "Operation not permitted" },
	  CAP(SYS_CHROOT),
	  "iscsi" },
	{ "nsenter", { "nsenter: can", "Permission denied" }, CAP(SYS_PTRACE), "iscsi" },
	{ "nsenter",
	  { "reassociate to namespace", "Operation not permitted" },
	  CAP(SYS_ADMIN) | CAP(SYS_CHROOT),
	  "iscsi" },
	{ "mknod", { "mknod: ", "Operation not permitted" }, CAP(MKNOD), "default" },
	{ "resize2fs",
	  { "Permission denied to resize filesystem", "" },
	  CAP(SYS_RESOURCE),
	  "default" },
};

const char *helpers_explain(char hint[HELPER_HINT_SIZE], const char *error, uint64_t held)
{
	for (const struct failure *f = failures; f < failures + ARRAY_SIZE(failures); f++) {
		char lacking[128];

		if (!(f->needs & ~held) || !strstr(error, f->says[0]) || !strstr(error, f->says[1]))
			continue;
		names_capability_list(f->needs & ~held, lacking, sizeof lacking);
		snprintf(hint, HELPER_HINT_SIZE,
			 "%s needs %s, which the plugin lacks; use --profile %s, in a container "
			 "that has what that grants",
			 f->helper, lacking, f->profile);
		return hint;
	}
	return NULL;
}
