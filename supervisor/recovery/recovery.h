/* recovery.h: when recovery runs by itself: each time the plugin becomes ready, so at every start
 * and after every restart, and again with back-off while a step fails. */
#pragma once

#include "supervisor/recovery/recover_volume.h"

struct recovery;

/* With `automatic` it listens to node->link, which must be set. Free it after the node has been
 * halted, and before the link. NULL if memory has run out. */
struct recovery *recovery_new(struct node *node, bool automatic);
void recovery_free(struct recovery *recovery);

/* One of the volume's paths has been recovered, so the others may now follow. */
void recovery_revisit(struct recovery *recovery, struct volume *volume);

/* A call has timed out. Looks at its volume again when the plugin has had as long once more. */
void recovery_after_call_timeout(struct recovery *recovery, struct volume *volume);

/* A call has ended. Now and then, if many have piled up, clears away what calls leave behind and
 * no caller comes back for: paths that were refused, and the records of directories. */
void recovery_after_call(struct recovery *recovery);

/* The terms on which nssup recovers by itself, without callbacks. */
struct recovery_terms recovery_usual_terms(struct recovery *recovery);
