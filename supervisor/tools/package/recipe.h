/* recipe.h: what nssup knows of one driver. docs/reference/drivers.md has the format. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

#include "nsutil/yaml.h"

struct recipe {
	/* Those of "name", "description", "image", "workdir", "argument", "driver", "established"
	 * and "notes" that are known. */
	json_t *about;
	json_t *images;      /* an array of the names by which its images are known */
	json_t *entrypoint;  /* an array, empty if the image has none; NULL if it is not known */
	json_t *command;     /* an array; empty if the image is to say */
	json_t *options;     /* as given.h has them */
	json_t *environment; /* an object */
	json_t *mounts;      /* as a Docker plugin's config.json has them */
	bool attach_required;
};

/* With a NULL `root` the recipe is empty. A fault in it is ERR_INVALID. Call recipe_clear() even
 * after a failure. */
int recipe_read(struct recipe *recipe, const char *name, const struct yaml_node *root,
		struct err *e);
void recipe_clear(struct recipe *recipe);

/* A member of `about`, or NULL. `recipe` may be NULL. */
const char *recipe_text(const struct recipe *recipe, const char *key);

/* An entry of `mounts`, whose source `docker plugin set NAME.source=...` can change. */
json_t *recipe_bind(const char *name, const char *source, const char *destination, bool read_only);
