/* patch.h: the strategic merge patch that puts the plugins of one workload behind nssup.
 *
 * A plugin keeps its arguments and its socket, so other sidecars still reach it. nssup serves a
 * second socket beside that one, for kubelet or for the provisioner. Of a workload that has nssup
 * already, only the bundle's image and the given options change. */
#pragma once

#include "supervisor/tools/package/kubernetes/ports.h"

/* What the patches of one stream share. */
struct patch_context {
	const struct settings *settings;
	json_t *given;           /* the options of `run` */
	char *const *entrypoint; /* the words after "--", or NULL */
	struct ports host_ports;
	const struct manifest_stream *stream;
	struct document *new_objects; /* NULL where only patches can be written */

	/* So far, or NULL. Neither may be shared with another driver. */
	const char *entrypoint_image, *directories_user;
};

/* Adds the patch's `spec`. */
int patch_add(struct document *out, const struct workload *workload, struct patch_context *context,
	      struct err *e);
