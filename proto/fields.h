/* fields.h: the numbers of csi.proto's fields, for code that reads or edits other programs'
 * messages with wire.h. Those of the stage, publish and attach requests differ by call, and are in
 * that code's own table. */
#pragma once

enum {
	REQUEST_ID = 1, /* of every request about a volume */
	REQUEST_PUBLISH_CONTEXT = 2,
	TEARDOWN_PATH = 2, /* of unstage and unpublish */

	CAPABILITY_MOUNT = 2,
	MOUNT_FS_TYPE = 1,
	MOUNT_FLAGS = 2,
	MOUNT_GROUP = 3,

	CREATE_CAPABILITIES = 3,
	CREATE_PARAMETERS = 4,
	CREATED_VOLUME = 1,
	VOLUME_CONTEXT = 3,

	ATTACH_CAPABILITY = 3,
	ATTACH_CONTEXT = 6,
	VALIDATE_CONTEXT = 2,
	VALIDATE_PARAMETERS = 4,
	GET_CAPACITY_PARAMETERS = 2,

	EXPAND_PATH = 2,
	EXPAND_STAGING_PATH = 4,
	EXPAND_CAPABILITY = 5,
	EXPAND_SECRETS = 6,
	STATS_PATH = 2,
	HEALTH_TARGET_PATH = 2,
	HEALTH_STAGING_PATH = 3
};
