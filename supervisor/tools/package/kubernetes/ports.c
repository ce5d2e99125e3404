#include "supervisor/tools/package/kubernetes/ports.h"

#include <string.h>
#include <zlib.h>

/* Below the ports of the kubernetes-csi drivers, of NodePorts and of outgoing connections. */
enum {
	FIRST_SPARE_PORT = 21000,
	SPARE_PORTS = 8000
};

/* The number at the end of "HOST:PORT" or "PORT", or 0. */
static unsigned port_of(const char *address)
{
	const char *colon = strrchr(address, ':');
	unsigned long port = strtoul(colon ? colon + 1 : address, NULL, 10);

	return port <= UINT16_MAX ? port : 0;
}

void ports_note_wrapped(struct ports *host, const struct manifest_stream *stream)
{
	for (size_t i = 0; i < stream->object_count; i++) {
		const struct yaml_node *pod = workload_pod(&stream->objects[i]);

		YAML_FOREACH(container, pod, "containers") {
			const struct yaml_node *probe = yaml_member(container, "livenessProbe");
			const char *port = yaml_text_of(yaml_member(probe, "httpGet"), "port");

			if (container_is_wrapped(container) && workload_has_host_network(pod))
				host->taken[port_of(port)] = true;
		}
	}
}

static bool is_declared(const struct workload *workload, unsigned port)
{
	for (size_t i = 0; i < workload->container_count; i++)
		YAML_FOREACH(entry, workload->containers[i].node, "ports")
			if (port_of(yaml_text_of(entry, "containerPort")) == port)
				return true;
	return false;
}

/* It follows from the driver's directory, so that drivers which are wrapped apart get different
 * ones, and each the same every time. Returns 0 if there is none. */
static unsigned spare_port(const struct ports *network, const struct workload *workload,
			   const struct plugin_socket *socket)
{
	unsigned long start = crc32(0, (const unsigned char *)socket->dir, strlen(socket->dir));

	for (unsigned i = 0; i < SPARE_PORTS; i++) {
		unsigned port = FIRST_SPARE_PORT + (start + i) % SPARE_PORTS;

		if (!network->taken[port] && !is_declared(workload, port))
			return port;
	}
	return 0;
}

int ports_choose(struct ports *network, struct pod *pod, const struct workload *workload,
		 const struct plugin_socket *socket, struct err *e)
{
	const char *given = json_string_value(json_object_get(pod->options, "http-endpoint"));
	const json_t *words = socket->liveness ? socket->liveness->words : NULL;
	const char *old = words_flag(words, "health-port") ?: words_flag(words, "http-endpoint") ?: "";
	/* The port of livenessprobe, which goes, is known to be free. */
	unsigned port = port_of(old) ?: POD_HTTP_PORT;
	bool usable = socket->liveness || !(workload->host_network || is_declared(workload, port));

	if (given && !pod->outer)
		port = port_of(given);
	else if (!usable || network->taken[port])
		port = spare_port(network, workload, socket);
	if (port == 0 || network->taken[port])
		return err_set(e, ERR_INVALID, 0,
			       "another driver has its port; leave out --http-endpoint, or wrap "
			       "the drivers one at a time");
	network->taken[port] = true;
	pod->port = port;
	/* --wrap opens no port to other machines. --patch has always served the pod's address. */
	pod->loopback =
		workload->host_network && pod->settings->wrap &&
		(!socket->liveness || strncmp(old, "localhost:", strlen("localhost:")) == 0 ||
		 strncmp(old, "127.", strlen("127.")) == 0);
	return 0;
}
