#include "supervisor/volume/managed/describe.h"

#include <string.h>
#include <time.h>

#include "proto/csi.h"
#include "supervisor/config/options.h"
#include "supervisor/worker/json.h"

static Csi__V1__VolumeCapability *capability_of(const struct managed *managed)
{
	return csi_unpack(&csi__v1__volume_capability__descriptor,
			  wire_buffer_span(&managed->capability), &(struct err){ 0 });
}

bool managed_is_read_only(const struct managed *managed)
{
	AUTO_CSI Csi__V1__VolumeCapability *capability = capability_of(managed);

	return csi_mode_is_read_only(csi_access_mode(capability));
}

static json_t *describe_mode(int mode)
{
	char word[OPTION_LABEL_SIZE];

	if (mode < CSI_MODE(SINGLE_NODE_WRITER) || mode > CSI_MODE(SINGLE_NODE_MULTI_WRITER))
		return json_null();
	return json_string(
		option_choice(word, option_find("access-mode", strlen("access-mode")), mode));
}

static json_t *describe_size(int64_t bytes)
{
	return bytes > 0 ? json_integer(bytes) : json_null();
}

static json_t *describe_time(time_t seconds)
{
	char text[sizeof "2000-01-01T00:00:00Z"];
	struct tm parts;

	if (seconds <= 0 || !gmtime_r(&seconds, &parts) ||
	    !strftime(text, sizeof text, "%Y-%m-%dT%H:%M:%SZ", &parts))
		return json_null();
	return json_string(text);
}

json_t *managed_describe(const struct volume *volume)
{
	const struct managed *managed = volume->managed;

	if (!managed)
		return json_null();

	AUTO_CSI Csi__V1__VolumeCapability *capability = capability_of(managed);
	const char *fs_type = capability && capability->mount ? capability->mount->fs_type : "";
	json_t *users = json_array();

	for (size_t i = 0; i < managed->containers.user_count; i++)
		json_array_append_new(users, report_text(managed->containers.users[i].id));
	return json_pack("{s:o, s:b, s:o, s:o, s:o, s:o, s:o}", "created",
			 describe_time(managed->created), "imported", managed->imported, "size",
			 describe_size(managed->size), "pending_size",
			 describe_size(managed->controller_size ?: managed->node_size), "fs_type",
			 report_text(*fs_type ? fs_type : NULL), "access_mode",
			 describe_mode(csi_access_mode(capability)), "users", users);
}
