/* checks.h: the checks of a host or a container. Each runs in a process of its own, so it may
 * touch paths that hang. Only check_propagation() changes anything, and only with --fix. */
#pragma once

#include "nsutil/mount/table.h"
#include "supervisor/tools/doctor/doctor.h"
#include "supervisor/volume/roots/roots.h"

struct doctor_context {
	const struct settings *settings;
	doctor_status_fn *get_status;
	struct findings *findings;
	struct mntns own; /* doctor's namespace, which holds the state and the sockets */
	struct mntns ns;  /* the one that is checked */
	struct mount_table *own_table, *table;
	bool on_host;
	int progress_fd;

	/* For the checks that need the roots. */
	struct roots roots;
	bool roots_guessed; /* none is configured or recorded */
};

/* Gives the check its full time again. */
void doctor_progress(const struct doctor_context *context);

/* Adds findings. A failure means that the check could not be made. */
typedef int check_fn(struct doctor_context *context, struct err *e);

check_fn check_kernel, check_capabilities, check_devices, check_plugin;
/* These need the roots. */
check_fn check_propagation, check_state, check_kubelet_root, check_mounts;
