/* docker.h: serves managed volumes to Docker and Podman, on --docker-socket.
 *
 * Only root and the supervisor's own user are served. docs/internals/docker.md has what the engines
 * do with each answer. */
#pragma once

#include "supervisor/api/control/control.h"

struct docker_api;

/* Makes the socket's directory if it is missing. */
struct docker_api *docker_api_new(struct node *node, struct control *control, struct err *e);
/* Removes the socket, so that dockerd waits for the next nssup. Both take NULL. */
void docker_api_shut(struct docker_api *api);
/* After the control has been shut and the node halted, which answers the calls that remain. */
void docker_api_free(struct docker_api *api);
