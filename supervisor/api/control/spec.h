/* spec.h: turns the request of a `nssup volume` command into a managed volume's description. */
#pragma once

#include <jansson.h>

#include "supervisor/volume/node.h"

/* Makes the volume a managed one. It is one that exists already if the request has "volume_id". */
int spec_define(struct node *node, struct volume *volume, json_t *request, struct err *e);

/* Holds the request against a managed volume, and takes what may still change: its context, and
 * its capability while it is not attached. Anything else that differs is ERR_CONFLICT. */
int spec_amend(struct volume *volume, json_t *request, struct err *e);
