/* checks.h: the checks of a host or a container. Each runs in a process of its own, so it may
 * touch paths that hang. Only check_propagation() changes anything, and only with --fix. */
#pragma once

#include "nsutil/mount/table.h"
#include "supervisor/tools/findings.h"
#include "supervisor/volume/roots/roots.h"

struct patient {
	const struct settings *settings;
	struct findings *findings;
	struct mntns own; /* doctor's namespace, which holds the state and the sockets */
	struct mntns ns;  /* the one that is examined */
	struct mount_table *own_table, *table;
	bool on_host;
	int progress_fd;

	/* After patient_find_roots(). */
	struct roots roots;
	bool roots_guessed; /* none is configured or recorded */
};

/* Call patient_close() even if it fails. */
int patient_open(struct patient *patient, struct err *e);
/* Takes the options' roots, else the checkpoint's, else kubelet's, else "/". May hang. */
int patient_find_roots(struct patient *patient, struct err *e);
void patient_close(struct patient *patient);

/* Gives the check its full time again. */
void patient_progress(const struct patient *patient);

/* Adds findings. A failure means that the check could not be made. */
typedef int check_fn(struct patient *patient, struct err *e);

check_fn check_kernel, check_capabilities, check_devices, check_plugin;
/* These need the roots. */
check_fn check_propagation, check_state, check_kubelet_root, check_mounts;
