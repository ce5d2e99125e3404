/* protocol.h: the requests of Docker's volume plugin protocol, which Podman speaks too. Pure. */
#pragma once

#include <jansson.h>

#include "nsutil/err.h"
#include "proto/wire.h"

enum {
	DOCKER_BODY_LIMIT = 64 << 10
};

enum docker_method {
	DOCKER_ACTIVATE,
	DOCKER_CAPABILITIES,
	DOCKER_LIST,
	/* These name a volume. */
	DOCKER_GET,
	DOCKER_PATH,
	DOCKER_CREATE,
	DOCKER_REMOVE,
	DOCKER_MOUNT,
	DOCKER_UNMOUNT,
	DOCKER_METHOD_COUNT
};

/* DOCKER_METHOD_COUNT for any other path. */
enum docker_method docker_method_parse(const char *path);

/* Gives the request as that of `nssup volume` (api/control/volume.c): an object with "name", with
 * "user" for a Mount or an Unmount, and with "verb" if it is one for the plugin. A fault in it is
 * ERR_INVALID, which names the member or the option and quotes no secret. */
json_t *docker_request_parse(enum docker_method method, struct wire_span body, struct err *e);
