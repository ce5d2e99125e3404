#include "supervisor/volume/request/ownership.h"

#include "supervisor/volume/request/keys.h"

static bool is_multi_node(const Csi__V1__VolumeCapability *capability)
{
	int mode = csi_access_mode(capability);

	return mode >= CSI_MODE(MULTI_NODE_READER_ONLY) &&
	       mode <= CSI_MODE(MULTI_NODE_MULTI_WRITER);
}

static const char *policy_objection(const struct ownership_sources *sources)
{
	const Csi__V1__VolumeCapability *capability = sources->capability;

	switch (sources->settings->fs_group_policy) {
	case FS_GROUP_POLICY_NONE:
		return "--fs-group-policy is None";
	case FS_GROUP_POLICY_RWO_WITH_FS_TYPE:
		if (!capability->mount || !*capability->mount->fs_type)
			return "--fs-group-policy is ReadWriteOnceWithFSType, and it has no fs "
			       "type";
		if (is_multi_node(capability))
			return "--fs-group-policy is ReadWriteOnceWithFSType, and it is multi-node";
		break;
	case FS_GROUP_POLICY_FILE:
		break;
	}
	return NULL;
}

/* kubelet sends every pod's group, and one pod must not rewrite a shared tree. A map does not. */
static bool must_not_rewrite(const struct ownership_sources *sources)
{
	return is_multi_node(sources->capability) &&
	       !settings_is_set(sources->settings, "fs-group-policy");
}

static int decide_group(const struct ownership_sources *sources, bool from_key,
			struct ownership_decision *decision, struct err *e)
{
	const Csi__V1__VolumeCapability__MountVolume *mount = sources->capability->mount;
	bool from_request = !from_key && mount && *mount->volume_mount_group;
	struct ownership_spec *spec = &decision->ours;

	if (!spec->has_group && !from_request)
		return 0;
	if (!from_request || !sources->plugin_applies_group)
		decision->withheld = policy_objection(sources);
	if (from_request && !sources->plugin_applies_group && must_not_rewrite(sources)) {
		spec->group_only_by_map = spec->method != OWN_METHOD_WALK;
		if (!spec->group_only_by_map)
			decision->withheld = OWNERSHIP_SHARED_TREE;
	}
	if (!decision->withheld && sources->plugin_applies_group) {
		decision->withheld = "the plugin has VOLUME_MOUNT_GROUP, and is handed the group";
		decision->hand_over = !from_request;
		decision->group = spec->group;
	}
	spec->has_group = !decision->withheld;
	if (spec->has_group && from_request)
		return own_parse_id("volume_mount_group", mount->volume_mount_group, &spec->group,
				    e);
	return 0;
}

int ownership_decide(const struct ownership_sources *sources, struct ownership_decision *decision,
		     struct err *e)
{
	const struct traits *traits = sources->traits;
	struct ownership_spec *spec = &decision->ours;

	*decision = (struct ownership_decision){ .ours = sources->settings->ownership };
	spec->has_group = false;
	/* An inline volume's context is written by the pod's author. */
	if (!traits->ephemeral && keys_parse(spec, sources->message, sources->context_field, e) < 0)
		return -1;

	bool from_key = spec->has_group;
	spec->has_group = from_key || sources->settings->ownership.has_group;
	if (!traits->block && decide_group(sources, from_key, decision, e) < 0)
		return -1;

	/* A map changes no mode. */
	if (traits->read_only && spec->method != OWN_METHOD_WALK)
		spec->has_mode = false;
	if (ownership_spec_is_empty(spec)) {
		if (!decision->withheld)
			decision->withheld = "no owner, group or mode is asked for";
	} else if (traits->block || (traits->read_only && spec->method == OWN_METHOD_WALK)) {
		decision->withheld = traits->block ? "it is a block volume" : "it is read-only";
		*spec = (struct ownership_spec){ 0 };
	}
	return 0;
}
