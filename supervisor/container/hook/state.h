/* state.h: the state of a container, as a runtime gives it to a hook. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <sys/types.h>

#include "nsutil/err.h"

struct oci_state {
	json_t *document; /* owns the rest */
	const char *id, *bundle;
	json_t *annotations; /* may be NULL */
	bool running, stopped;
	pid_t pid; /* 0 if it has stopped */
};

/* A fault is ERR_INVALID. Call oci_state_clear() even then. */
int oci_state_read(struct oci_state *state, int fd, struct err *e);
void oci_state_clear(struct oci_state *state);
