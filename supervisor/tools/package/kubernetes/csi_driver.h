/* csi_driver.h: the CSIDriver object, which tells kubelet whether to wait for an attachment and
 * when to apply a pod's fsGroup. */
#pragma once

#include "supervisor/tools/package/document.h"
#include "supervisor/tools/package/kubernetes/workload.h"

/* `options` are those of `run`. */
void csi_driver_add(struct document *out, const char *name, bool attach_required, bool pod_info,
		    const json_t *options);

/* Returns the fsGroupPolicy of each CSIDriver in the stream, by name; or NULL. */
json_t *csi_driver_policies(const struct manifest_stream *stream);

/* Warns if the driver of a node's socket is not among `policies`, or has one under which fsGroup is
 * skipped. With --add-csi-driver a missing one is added instead, to `added` and to `policies`. */
int csi_driver_check(const struct workload *workload, const struct plugin_socket *socket,
		     const struct settings *settings, const json_t *options, json_t *policies,
		     struct document *added, struct err *e);
