/* request.h: a stage or publish request, or the inverse of one, as nssup understands it. Pure. */
#pragma once

#include "proto/csi.h"
#include "proto/fields.h"
#include "supervisor/plugin/facts.h"
#include "supervisor/state/volume_table.h"

enum {
	REQUEST_ID_MAX = 2048
};

/* Field numbers of the request that goes up; 0 where it has none. */
struct request_layout {
	const char *setup_method, *teardown_method;
	const char *setup_verb, *teardown_verb;
	uint32_t path, staging_path, capability, read_only, secrets, context;
};

extern const struct request_layout request_layouts[LEVEL_COUNT];

struct request {
	enum level level;
	bool is_setup;
	struct wire_buffer message; /* as the plugin is to get it */
	bool complete;              /* it has every required field */

	/* Within `message`. */
	struct wire_span volume_id, path, staging_path;

	struct traits traits;
	struct ownership_spec spec;
	const char *withheld; /* see struct ownership_decision */
};

/* A malformed message, a bad default (defaults.h), or bad ownership in a publish, is ERR_INVALID.
 */
struct request *request_new(enum level level, bool is_setup, struct wire_span message,
			    const struct settings *settings, const struct plugin_facts *facts,
			    struct err *e);
void request_free(struct request *request);

/* These read an encoded request that goes up, which may be empty. */
bool request_sets_readonly(struct wire_span publish);
/* In lower case; empty if it names none. */
void request_fs_type(char *out, size_t size, enum level level, struct wire_span message);
bool request_has_mount_flag(enum level level, struct wire_span message, const char *flag);

/* Appends the NodeStageVolume request that belongs before `publish`. */
void request_put_stage(struct wire_buffer *out, const Csi__V1__NodePublishVolumeRequest *publish);

/* Appends the message of a request that goes up, without secrets and service-account tokens. */
int request_without_secrets(struct wire_buffer *out, enum level level, struct wire_span message);
/* Appends the tokens that that leaves out of the context. */
int request_copy_tokens(struct wire_buffer *out, enum level level, struct wire_span message);
/* Whether an entry of a volume's context holds such tokens. */
wire_entry_fn request_is_tokens;
