/* pod.h: nssup's share of a node plugin's pod, the same in a new DaemonSet and in a patch.
 *
 * The pod_add functions write parts of a DaemonSet's spec.template.spec, each to its own depth. */
#pragma once

#include <limits.h>

#include "supervisor/tools/package/deployment.h"

#define POD_INIT_CONTAINER "nssup"
#define POD_NSSUP "/nssup/bundle/nssup"
#define POD_SOCKET_DIR "/nssup/socket"
#define POD_HTTP_PORT 9808

struct pod {
	const struct settings *settings;
	json_t *options; /* of `run` */

	/* Clean paths on the host. */
	char kubelet_dir[PATH_MAX], state_dir[PATH_MAX], socket_dir[PATH_MAX];
	char secret_store[PATH_MAX]; /* likewise, or empty */
	const char *socket;          /* its name in socket_dir */
	const char *plugin_socket;   /* likewise; NULL for a private one */
	bool stages;                 /* KUBELET_STAGING is mounted */
	unsigned port;               /* on the pod's address, unless `options` has http-endpoint */
};

/* Takes --kubelet-dir, --state-dir and --secret-store where they are given, and else the `usual`
 * places. */
int pod_find_places(struct pod *pod, const char *usual_kubelet_dir, const char *state_name,
		    struct err *e);

/* The fields of the pod's spec that nssup needs, its init container among them. */
void pod_add_own_fields(struct document *document, const struct pod *pod);
/* The start of the plugin's `command`. Its words follow, each as POD_WORD. */
void pod_add_command(struct document *document);
#define POD_WORD "            - %a\n"
void pod_add_environment(struct document *document, const struct pod *pod);
/* With `replacing`, each probe takes the place of the container's own. */
void pod_add_probes(struct document *document, const struct pod *pod, bool replacing);
/* These two begin a list, which the caller may go on with. */
void pod_add_mounts(struct document *document, const struct pod *pod);
void pod_add_volumes(struct document *document, const struct pod *pod);

void pod_add_mount(struct document *document, const char *name, const char *path);
void pod_add_host_path(struct document *document, const char *name, const char *dir,
		       const char *below, const char *type);

/* Of --http-endpoint, or the default. Returns `out`. */
const char *pod_port(char out[NUMBER_SIZE], const struct pod *pod);
/* Whether probes go to an address of the host's, and not to the pod's. */
bool pod_probes_by_host(const struct pod *pod);
/* Fails if the socket's path is too long for kubelet. */
int pod_check_socket(const struct pod *pod, struct err *e);
