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

/* A running supervisor's `status` tells which driver it is, and the catalogue what that needs. */
int check_driver_capabilities(struct doctor_context *context, json_t *status, struct err *e);

struct point {
	const char *path; /* belongs to the table */
	unsigned layers, copies;
};

/* Every visible mount point, parents first, as an array that the caller frees; or NULL. */
struct point *points_list(const struct mount_table *table, size_t *count, struct err *e);

enum {
	LOCATION_SIZE = 2 * PATH_MAX
};

/* Writes where `path` lies within the filesystem of its mount, and fills *place. */
bool point_locate(const struct mount_table *table, const char *path, struct mount_place *place,
		  char location[LOCATION_SIZE]);
/* The same for a path that is known to lie on `place`, even if a mount now covers it. */
void point_location(const struct mount_place *place, const char *path,
		    char location[LOCATION_SIZE]);
