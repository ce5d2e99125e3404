/* hook.h: one run of the hook, for a container that is starting.
 *
 * Runtimes disagree on the status that they report at each stage, so the stage is told from the
 * container itself: whether it has pivoted into its root. */
#pragma once

#include "nsutil/mntns.h"
#include "policy/profile.h"
#include "supervisor/config/settings.h"
#include "supervisor/container/hook/oci.h"

struct hook {
	const struct settings *settings;
	struct oci_state state;
	struct mntns ns;
	bool pivoted;
	/* The runtime has yet to set the propagation of every mount, which may cut our shares off
	 * the host. They are made again once it has handed over to the container's program. */
	bool unsettled;
	bool supervise; /* a supervisor is wanted, and an earlier stage has not started it */
};

bool hook_wants_supervisor(const struct settings *settings);
/* Refuses settings that no container could be served with. */
int hook_check_settings(const struct settings *settings, struct err *e);

/* Confinement is the runtime's. What is left to a hook is the broker and the kernel modules. */
bool hook_uses_profile(const struct profile *profile);
/* Loads the modules of --profile, and refuses a profile that would have no effect. */
int hook_apply_profile(const struct settings *settings, struct err *e);

/* Opens hook->ns, and sets `pivoted` and `unsettled`. */
int hook_open_container(struct hook *hook, struct err *e);
/* `ns` is hook->ns, or what has taken it over. */
int hook_prepare(const struct hook *hook, const struct mntns *ns, struct err *e);

/* crun gives its hooks /dev/null, and reports only their exit status. Under it, makes crun's own
 * standard error ours, and adds the error to its JSON log, from which podman and containerd read.
 */
void hook_tell_runtime(const struct err *e);

/* Makes the standard error of that process ours. Returns 0, or -1 with errno set. */
int hook_borrow_stderr(int pid_fd);
