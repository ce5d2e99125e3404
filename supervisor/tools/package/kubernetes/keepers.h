/* keepers.h: the DaemonSet of `nssup keeper`, which outlasts every rollout of its driver.
 *
 * Its socket lies in the driver's state directory, so the driver's pod needs no further volume. */
#pragma once

#include "nsutil/yaml.h"
#include "supervisor/tools/package/kubernetes/pod.h"

#define KEEPERS_ENDING "-keeper"

/* Whether the options have --heal keep, and name no service of their own. */
bool keepers_are_needed(const struct pod *pod);
/* Gives the options that DaemonSet's socket. */
int keepers_name_socket(struct pod *pod, struct err *e);

/* `namespace` may be NULL. It runs on the nodes of `driver`, the spec of the driver's pods, or with
 * NULL on all. */
void keepers_add(struct document *out, const struct pod *pod, const char *name,
		 const char *namespace, const struct yaml_node *driver);
