/* pod.h: nssup's share of a node plugin's pod, the same in a new DaemonSet and in a patch.
 *
 * The pod_add functions write parts of a DaemonSet's spec.template.spec, each to its own depth. */
#pragma once

#include <limits.h>

#include "supervisor/tools/package/deployment.h"

#define POD_INIT_CONTAINER "nssup"
#define POD_NSSUP "/nssup/bundle/nssup"
#define POD_SOCKET_DIR "/nssup/socket"
#define POD_STATE_DIR "/var/lib/nssup"
#define POD_HTTP_PORT 9808

/* One nssup in the pod. */
struct pod {
	const struct settings *settings;
	json_t *options; /* of `run` */

	bool controller; /* it mounts nothing, and nothing of it is on the host */
	/* One process may serve several drivers. Then one nssup runs it, and each further driver's
	 * runs the one before. Those inherit the variables, and have their own settings as words.
	 */
	bool outer;
	char suffix[4]; /* of its volumes' names: "", "-2" and so on */

	/* Clean paths on the host; a controller's socket_dir is in its container. */
	char kubelet_dir[PATH_MAX], state_dir[PATH_MAX], socket_dir[PATH_MAX];
	char secret_store[PATH_MAX]; /* likewise, or empty */
	char socket[NAME_MAX + 1];   /* its name in socket_dir */
	const char *plugin_socket;   /* likewise; NULL for a private one */
	bool stages;                 /* KUBELET_STAGING is mounted */

	/* Of HTTP, unless `options` has http-endpoint. */
	unsigned port;
	bool loopback; /* and not the pod's address */
};

/* Adds the options that the given ones call for under kubelet. */
int pod_complete_options(json_t *options, struct err *e);

/* Takes --kubelet-dir, --state-dir and --secret-store where they are given, and else the `usual`
 * places. The last two get `ending`. */
int pod_find_places(struct pod *pod, const char *usual_kubelet_dir, const char *state_name,
		    const char *ending, struct err *e);

/* The fields of the pod's spec that nssup needs. They end with the name and the image of its init
 * container, and the second function adds the rest of that. */
void pod_add_own_fields(struct document *document, const struct settings *settings, bool host_pids);
void pod_add_init_details(struct document *document, bool needs_a_user);

/* The start of the plugin's `command`. Then come the words of any outer nssup, "--", and the
 * plugin's words, each as POD_WORD. */
void pod_add_command(struct document *document);
void pod_add_outer_words(struct document *document, const struct pod *outer);
#define POD_WORD "            - %a\n"

void pod_add_environment(struct document *document, const struct pod *pod);
/* Of that, only the entries for pod->options. */
void pod_add_options(struct document *document, const struct pod *pod);
/* Each probe takes the place of that of `container`, which may be NULL. */
void pod_add_probes(struct document *document, const struct pod *pod,
		    const struct yaml_node *container);
/* These two begin a list, which the caller may go on with. */
void pod_add_mounts(struct document *document, const struct pod *pod);
void pod_add_volumes(struct document *document, const struct pod *pod);
/* Of those lists, the entries that one nssup does not share with the others in its pod. */
void pod_add_driver_mounts(struct document *document, const struct pod *pod);
void pod_add_driver_volumes(struct document *document, const struct pod *pod);

void pod_add_mount(struct document *document, const char *name, const char *path);
void pod_add_host_path(struct document *document, const char *name, const char *dir,
		       const char *below, const char *type);

/* Of --http-endpoint, or the default. Returns `out`. */
const char *pod_port(char out[NUMBER_SIZE], const struct pod *pod);
/* Whether probes go to an address of the host's, and not to the pod's. */
bool pod_probes_by_host(const struct pod *pod);
/* Fails if the socket's path is too long for kubelet. */
int pod_check_socket(const struct pod *pod, struct err *e);
