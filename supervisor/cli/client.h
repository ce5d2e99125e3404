/* client.h: puts a command's request to the running supervisor, or else to one of its own. */
#pragma once

#include <jansson.h>
#include <limits.h>

#include "supervisor/config/command_line.h"

enum ask_mode {
	ASK_TO_LOOK, /* without a supervisor, nothing is locked, started or changed */
	ASK_TO_ACT
};

/* Borrows `request`, and returns the answer. NULL in its place fails as out of memory. */
json_t *ask(const struct settings *settings, const struct arguments *arguments, enum ask_mode mode,
	    const char *method, json_t *request, struct err *e);

/* A directory that nothing has used looks just like a healthy node with no volumes. */
void warn_without_checkpoint(const struct settings *settings);

/* Adds the file of --secrets to a request, if there is one. */
int ask_add_secrets(json_t *request, const struct settings *settings, struct err *e);
/* Adds `text`, unless it is NULL. With no `key` it is appended to an array. */
int ask_add_text(json_t *container, const char *key, const char *text, struct err *e);

/* Asks the docker program where `inside`, a path in the plugin's propagated mount, lies here. */
int docker_plugin_path(const char *plugin, const char *inside, char path[PATH_MAX], struct err *e);
