/* recipe.h: what a driver needs in order to run as a Docker plugin. A YAML file, built in
 * (recipes/NAME.yaml) or on disk; docs/reference/swarm.md has the format. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

#include "nsutil/err.h"

/* The members are never NULL once recipe_load() has succeeded. */
struct recipe {
	json_t *about;       /* "description", "image" and "workdir", where known */
	json_t *command;     /* an array; empty if the image is to say */
	json_t *options;     /* as given.h has them */
	json_t *environment; /* an object */
	json_t *mounts;      /* as config.json has them */
};

/* `name` is a built-in recipe, a file if it holds a slash or ends in .yaml or .yml, or NULL for an
 * empty recipe. A fault in it is ERR_INVALID. Call recipe_clear() even after a failure. */
int recipe_load(struct recipe *recipe, const char *name, struct err *e);
void recipe_clear(struct recipe *recipe);

/* An entry of `mounts`, whose source `docker plugin set NAME.source=...` can change. */
json_t *recipe_bind(const char *name, const char *source, const char *destination, bool read_only);

struct builtin_recipe {
	const char *name, *text;
};

/* Made by package.mk. The last entry's name is NULL. */
extern const struct builtin_recipe builtin_recipes[];
