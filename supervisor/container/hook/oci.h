/* oci.h: the JSON documents of an OCI runtime. A fault in one is ERR_INVALID. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <sys/types.h>

#include "nsutil/err.h"

/* An object, in which every number is a real: a limit of 2^64-1 is too large for jansson. */
json_t *oci_parse(const char *text, size_t size, struct err *e);

/* Reads BUNDLE/config.json. With `to_rewrite` each number is kept exactly, as a marked string that
 * oci_config_dump() turns back. */
json_t *oci_config_read(const char *bundle, bool to_rewrite, struct err *e);
/* The caller frees the text. NULL if memory has run out. */
char *oci_config_dump(json_t *config);
/* The value of such a marked string; 0 for anything else. */
double oci_config_number(json_t *value);

/* The state of a container, as a runtime gives it to a hook. */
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
