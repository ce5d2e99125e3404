/* spec.h: the description of a managed volume, as a command gives it. */
#pragma once

#include "supervisor/volume/node.h"

/* What is zero or NULL was not given. Everything is borrowed. */
struct volume_spec {
	const char *volume_id; /* of a volume that exists already */
	int64_t size;
	const char *fs_type;
	char **mount_flags;
	size_t mount_flag_count;
	int access_mode;
	bool has_block, block;
	bool unique_name; /* the plugin gets a name that no other host will send */
	struct wire_span parameters, context; /* as entries.h has them */
};

/* Makes the volume a managed one. */
int spec_define(struct node *node, struct volume *volume, const struct volume_spec *spec,
		struct err *e);

/* Holds the spec against a managed volume, and takes what may still change: its context, and its
 * capability while it is not attached. Anything else that differs is ERR_CONFLICT. */
int spec_amend(struct volume *volume, const struct volume_spec *spec, struct err *e);
