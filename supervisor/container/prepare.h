/* prepare.h: makes a container fit for a plugin: its shares, its roots and their ownership.
 *
 * It may be repeated, and changes only what is not right yet. A failure takes back every step, on
 * the host as well. */
#pragma once

#include "nsutil/mntns.h"
#include "supervisor/config/settings.h"

#define PREPARE_NOTHING_ASKED                                                                      \
	"nothing to prepare; give --share, --staging-root, --target-root or --orchestrator"

/* Whether the settings name a share or a root. */
bool prepare_is_asked(const struct settings *settings);

/* With `own_roots`, the ownership options are applied to the roots themselves. */
int prepare_container(const struct mntns *ns, const struct settings *settings, bool own_roots,
		      struct err *e);
