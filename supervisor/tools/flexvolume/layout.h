/* layout.h: the FlexVolume directories of this node, what is wrong with them, and what to set. */
#pragma once

#include "supervisor/tools/findings.h"
#include "supervisor/tools/kubernetes/manager.h"

/* Where drivers go when the directory in use is read-only. */
#define FLEXVOLUME_FALLBACK_DIR KUBELET_DIR "/plugins/volume/exec"

struct layout {
	struct kubelet kubelet;
	struct manager manager;
};

/* After a failure it describes a node on which neither program was found. */
int layout_find(struct layout *layout, struct err *e);

/* The directory that kubelet uses, or would use. */
const struct kube_value *layout_in_use(const struct layout *layout);

/* Checks `given` (--dir; may be NULL) and each program's directory. */
void layout_check(const struct layout *layout, const char *given, struct findings *findings);

enum {
	LAYOUT_ADVICE_SIZE = 8 * PATH_MAX
};

/* What to change so that both programs use `dir`: "" if they do. Returns `out`. */
const char *layout_advice(char out[LAYOUT_ADVICE_SIZE], const struct layout *layout,
			  const char *dir);

/* The ST_* flags of the mount on which `dir` lies, or would lie if it were made. */
unsigned long dir_mount_flags(const char *dir);
