/* ownership.h: who is to own a volume, and who is to see to it. Pure.
 *
 * The volume's own keys are strongest, then the request's volume_mount_group, then the options. */
#pragma once

#include "proto/csi.h"
#include "supervisor/state/volume_table.h"

#define OWNERSHIP_SHARED_TREE                                                                      \
	"a request's group rewrites a multi-node volume only if --fs-group-policy is set to File"

struct ownership_sources {
	const struct settings *settings;
	bool plugin_applies_group; /* it has VOLUME_MOUNT_GROUP itself */
	const Csi__V1__VolumeCapability *capability;
	const struct traits *traits;
	struct wire_span message; /* with the volume's context in `context_field` */
	uint32_t context_field;
};

struct ownership_decision {
	struct ownership_spec ours;
	const char *withheld; /* why nssup applies nothing, or no group; else NULL */
	bool hand_over;       /* volume_mount_group is to be set to `group` */
	gid_t group;
};

/* A bad key or group is ERR_INVALID. */
int ownership_decide(const struct ownership_sources *sources, struct ownership_decision *decision,
		     struct err *e);
