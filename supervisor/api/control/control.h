/* control.h: what an operator can ask of a supervisor, over its control socket or from within the
 * command's own process.
 *
 * Requests and answers are JSON objects, carried as gRPC messages on the socket `control` in the
 * state directory. Only root and the supervisor's own user are served. */
#pragma once

#include <jansson.h>

#include "supervisor/api/csi/router.h"
#include "supervisor/plugin/process.h"
#include "supervisor/recovery/recovery.h"

#define CONTROL_SOCKET "control"
#define CONTROL_STATUS "/nssup.Control/Status"
#define CONTROL_RECOVER "/nssup.Control/Recover"
#define CONTROL_RESTART_PLUGIN "/nssup.Control/RestartPlugin"
#define CONTROL_VOLUME "/nssup.Control/Volume"
/* Ends the method of a request with declared sets of secrets, so that a supervisor that would
 * overlook them refuses it. */
#define CONTROL_WITH_SETS "WithSecretSets"

struct control;

struct control_parts {
	struct node *node;
	struct recovery *recovery;
	struct plugin_process *process; /* may be NULL */
	bool serving;                   /* the supervisor outlasts the request, and listens */
	const struct router *router;    /* NULL unless it does */
};

/* free() it after the node has been halted, and before the link is freed. */
struct control *control_new(const struct control_parts *parts, struct err *e);
/* Removes the socket. Call it before the node is halted. Takes NULL. */
void control_shut(struct control *control);

/* Gets either a borrowed answer, or NULL and the error. */
typedef void control_answer_fn(void *arg, json_t *answer, const struct err *e);

/* Calls `answered` exactly once, perhaps before it returns. */
void control_ask(struct control *control, const char *method, json_t *request,
		 control_answer_fn *answered, void *arg);

/* For the handlers. */

struct inquiry {
	LIST_ENTRY(inquiry) entry;
	const struct control_parts *parts;
	json_t *request;
	void (*handle)(struct inquiry *inquiry);
	control_answer_fn *answered;
	void *arg;
	bool needs_controller, restarts_plugin;
	struct event *timer;
	struct table_request table_request;
	struct link_listener listener;
	struct plugin_link *link; /* while it waits for the plugin */
};

/* Each frees the inquiry. The first takes `answer`, and NULL means that memory has run out. */
void inquiry_answer(struct inquiry *inquiry, json_t *answer);
void inquiry_fail(struct inquiry *inquiry, const struct err *e);

/* These append an array's strings, and an object as entries.h has it. -1 if memory has run out. */
int inquiry_list(const struct inquiry *inquiry, const char *key, struct text_list *out);
int inquiry_map(const struct inquiry *inquiry, const char *key, struct wire_buffer *out);
/* The command's --secrets, as secrets/file.h encodes them. */
int inquiry_secrets(const struct inquiry *inquiry, struct wire_buffer *out);

void handle_status(struct inquiry *inquiry);
void handle_recover(struct inquiry *inquiry);
void handle_volume(struct inquiry *inquiry);
