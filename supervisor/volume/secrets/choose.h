/* choose.h: which secrets may go into a request that nssup makes itself.
 *
 * A secret can name the data, so those of one volume never serve another. `op` brings the file of a
 * command, and is NULL to ask what nssup has without one. */
#pragma once

#include "supervisor/volume/op.h"

/* Map `field` of `message`, which is empty if there are none. */
struct chosen_secrets {
	struct wire_span message;
	uint32_t field;
};

/* A step that must come before the operation's plain file can serve a volume that is not named. */
int secrets_compare_file(struct op *op);

struct chosen_secrets secrets_for_path(const struct node *node, const struct op *op,
				       const struct volume_path *vpath);
/* Returns entries. */
struct wire_span secrets_for_managed(const struct node *node, const struct op *op,
				     const struct volume *volume);

/* Whether there is what it takes to send the requests again. */
bool vpath_has_secrets(const struct node *node, const struct op *op,
		       const struct volume_path *vpath);
bool managed_has_secrets(const struct node *node, const struct op *op, const struct volume *volume);

/* Why it waits, and what to do. `vpath` is NULL for a managed volume as a whole. */
const char *secrets_reason_to_wait(const struct volume *volume, const struct volume_path *vpath);
