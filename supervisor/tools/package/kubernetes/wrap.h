/* wrap.h: puts every CSI plugin in a stream of manifests behind nssup. */
#pragma once

#include "supervisor/tools/package/deployment.h"
#include "supervisor/tools/package/kubernetes/stream.h"

/* Adds the whole stream to `out`, or with --patch only the patches. `given` are the options of
 * `run`, and `entrypoint` is the words after "--", or NULL. After a failure `out` is of no use. */
int wrap_stream(struct manifest_stream *stream, const struct catalogue *catalogue,
		const struct settings *settings, json_t *given, char *const *entrypoint,
		struct document *out, struct err *e);
