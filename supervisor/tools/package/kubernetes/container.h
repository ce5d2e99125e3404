/* container.h: one container in a driver's own manifest. Pointers lead into its tree. */
#pragma once

#include <jansson.h>
#include <limits.h>

#include "nsutil/yaml.h"

#define REGISTRATION_FLAG "kubelet-registration-path"

enum container_role {
	ROLE_UNKNOWN, /* it may be a plugin */
	ROLE_WRAPPED, /* a plugin behind nssup */
	ROLE_REGISTRAR,
	ROLE_LIVENESS,
	ROLE_PROVISIONER,
	ROLE_OTHER_SIDECAR
};

struct container {
	const struct yaml_node *node;
	const char *name, *image;
	enum container_role role;
	/* With $(NAME) expanded where the manifest has the value. Long ones are cut. */
	json_t *words;     /* `command`, then `args` */
	json_t *variables; /* an object */
};

/* Where a sidecar calls its plugin. */
struct socket_address {
	char path[PATH_MAX]; /* clean, in the sidecar */
	const char *volume;
	size_t mount_length; /* of the part of `path` at which that volume is mounted */
};

/* Call container_clear() even after a failure. */
int container_read(struct container *container, const struct yaml_node *node, struct err *e);
void container_clear(struct container *container);

/* Whether its command begins with nssup. */
bool container_is_wrapped(const struct yaml_node *node);
/* Whether it has a Bidirectional mount at or above `path`, or with NULL anywhere. */
bool container_shares(const struct container *container, const char *path);
/* Gives the clean path at which it mounts that volume. False if it does not. */
bool container_mounts(const struct container *container, const char *volume, char path[PATH_MAX]);
/* Whether a word or a variable is a path with that last name. */
bool container_names_file(const struct container *container, const char *name);
/* The value of a variable, or "". */
const char *container_variable(const struct container *container, const char *name);
/* From a sidecar's --csi-address. False if that lies in no volume. */
bool container_find_socket(const struct container *sidecar, struct socket_address *address);
