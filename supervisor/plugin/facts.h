/* facts.h: what a plugin says about itself, and the calls that make it say so. Pure. */
#pragma once

#include <stdbool.h>

#include "proto/grpc/reply.h"
#include "proto/wire.h"

/* In the order in which they are asked. */
enum plugin_question {
	ASK_NAME,
	ASK_NODE,
	ASK_SERVICES,
	ASK_CONTROLLER,
	QUESTION_COUNT
};

/* A plugin that answers UNIMPLEMENTED has answered: it has none of these. */
struct plugin_facts {
	bool known[QUESTION_COUNT]; /* until then, the question's fields are zero */

	/* ASK_NAME; escaped, and cut to fit */
	char name[128], version[64];
	/* ASK_NODE */
	bool node_service;
	bool stage, stats, expand, condition, health, mount_group;
	/* ASK_SERVICES: it is advertised, though a node's instance may not serve it */
	bool controller_advertised;
	/* ASK_CONTROLLER; this and ASK_SERVICES only after link_need_controller() */
	bool controller_service;
	bool create, attach, controller_expand;
};

/* The method to call, with an empty request. NULL if earlier answers rule the question out. */
const char *facts_method(const struct plugin_facts *facts, enum plugin_question question);

/* Takes an answer, or NULL if the plugin lacks the method. Returns -1, with nothing changed, if it
 * is malformed. */
int facts_learn(struct plugin_facts *facts, enum plugin_question question,
		const struct wire_span *answer);

/* Whether an answer to Probe means ready. Saying nothing does. */
bool facts_probe_is_ready(struct wire_span answer);
/* The same of a whole reply: a plugin that lacks the method is ready too. */
bool facts_probe_succeeded(const struct grpc_reply *reply);
