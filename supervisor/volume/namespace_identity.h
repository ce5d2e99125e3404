/* namespace_identity.h: whether a command sees the volumes from where their supervisor saw them.
 *
 * From the host, or from another container, every path of a container's checkpoint looks missing
 * and abandoned. So the checkpoint notes the namespace and which directories the roots were, and a
 * command that finds others draws no conclusion. */
#pragma once

#include "supervisor/volume/node.h"

/* Notes the node's own namespace identity in its volume table. */
int namespace_identity_record(struct node *node, struct err *e);

/* Sets node->volumes.elsewhere, unless this is the same namespace or shows every root and mount. If
 * `beside_plugin`, the user says that the plugin is here, and one root or mount is proof enough. */
int namespace_identity_check(struct node *node, bool same_boot, bool beside_plugin, struct err *e);

/* ERR_STATE with the remedy, if node->volumes.elsewhere. */
int namespace_identity_require(const struct node *node, struct err *e);
