/* show.h: the answers of a supervisor, as text for a person. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

void show_plugin(json_t *status, const char *state_dir);
/* A line for each path, then whatever needs saying about a volume. */
void show_volumes(json_t *volumes);

/* The answer to a dry run of `recover`. */
void show_plan(json_t *plan, bool prune);
/* What came of it. `outcome` is `plan` itself if nothing was carried out. */
void show_outcome(json_t *plan, json_t *outcome);
