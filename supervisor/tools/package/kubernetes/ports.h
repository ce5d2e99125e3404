/* ports.h: chooses the port of nssup's HTTP server in each pod of a stream. Start with { 0 }. */
#pragma once

#include <stdint.h>

#include "supervisor/tools/package/kubernetes/pod.h"
#include "supervisor/tools/package/kubernetes/workload.h"

/* Those that nssup has taken in one network. */
struct ports {
	bool taken[UINT16_MAX + 1];
};

/* Notes the ports on the host's network of plugins that are behind nssup already. */
void ports_note_wrapped(struct ports *host, const struct manifest_stream *stream);

/* Sets pod->port and pod->loopback, and takes that port in the pod's network. Fails if the user's
 * --http-endpoint is taken. */
int ports_choose(struct ports *network, struct pod *pod, const struct workload *workload,
		 const struct plugin_socket *socket, struct err *e);
