/* request.h: a stage or publish request, or the inverse of one, as nssup understands it. Pure. */
#pragma once

#include "proto/fields.h"
#include "supervisor/ledger/ledger.h"
#include "supervisor/plugin/facts.h"

enum {
	REQUEST_ID_MAX = 2048
};

/* Field numbers of the request that goes up; 0 where it has none. */
struct request_layout {
	const char *raise_method, *lower_method;
	const char *raise_verb, *lower_verb;
	uint32_t path, staging_path, capability, read_only, secrets, context;
};

extern const struct request_layout request_layouts[LEVEL_COUNT];

struct request {
	enum level level;
	bool rising;
	struct wire_buffer message; /* as the plugin is to get it */
	bool complete;              /* it has every required field */

	/* Within `message`. */
	struct wire_span volume_id, path, staging_path;

	struct traits traits;
	struct own_wish wish;
	const char *withheld; /* see struct wish_decision */
};

/* A malformed message, or a bad ownership setting in a publish, is ERR_INVALID. */
struct request *request_new(enum level level, bool rising, struct wire_span message,
			    const struct settings *settings, const struct plugin_facts *facts,
			    struct err *e);
void request_free(struct request *request);

/* Appends the message of a request that goes up, without secrets and service-account tokens. */
int request_without_secrets(struct wire_buffer *out, enum level level, struct wire_span message);
/* Whether an entry of a volume's context holds such tokens. */
wire_entry_fn request_is_tokens;
