/* command.h: the verbs of `nssup volume`. */
#pragma once

#include "supervisor/volume/managed/spec.h"

enum volume_verb {
	VERB_CREATE,
	VERB_ATTACH,
	VERB_PUBLISH,
	VERB_EXPAND,
	VERB_UNPUBLISH,
	VERB_DETACH,
	VERB_DELETE,
	VERB_COUNT
};

/* NULL from VERB_COUNT on. */
const char *volume_verb_name(size_t verb);
/* VERB_COUNT for any other text, and for NULL. */
enum volume_verb volume_verb_parse(const char *name);

struct volume_command {
	enum volume_verb verb;
	const char *name;
	const char *target; /* may be NULL, but for VERB_PUBLISH */
	bool read_only;
	struct volume_spec spec;
	struct wire_span secrets; /* as secrets/file.h encodes them */

	/* From Docker or Podman. Their publish is a Mount (containers.h), and has no `target`. */
	bool for_containers;
	const char *user; /* its id */
	pid_t engine;
	bool undoes_create; /* a delete only of what a failed create has left */

	/* `e` is NULL on success. The volume is no longer a managed one after VERB_DELETE. */
	void (*done)(struct volume_command *command, const struct volume *volume,
		     const struct err *e);
};

/* Borrows the command until `done`. On failure nothing is called. */
int volume_command_start(struct node *node, struct volume_command *command, struct err *e);
