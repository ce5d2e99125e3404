/* catalogue.h: the recipes of all drivers that nssup knows: the user's (--catalogue), and then
 * those that are built in (recipes/NAME.yaml). Start with { 0 }. */
#pragma once

#include "supervisor/config/settings.h"
#include "supervisor/tools/package/recipe.h"

struct catalogue {
	struct recipe *recipes;
	size_t count, users_count;
};

int catalogue_open(struct catalogue *catalogue, const struct settings *settings, struct err *e);
void catalogue_close(struct catalogue *catalogue);
#define AUTO_CATALOGUE __attribute__((cleanup(catalogue_close)))

/* Fills a recipe that the caller may change, and must clear. `name` is one in the catalogue, which
 * gives it up; a file if it holds a slash or ends in .yaml or .yml; or NULL for an empty one. */
int catalogue_take(struct catalogue *catalogue, const char *name, struct recipe *recipe,
		   struct err *e);

/* The recipe of the driver that runs from `image`, whatever its registry and tag, with the array
 * `words` as its command line. NULL if there is none. */
const struct recipe *catalogue_find(const struct catalogue *catalogue, const char *image,
				    const json_t *words);

/* Gives `options` those of the recipe that it lacks. With no recipe and no profile, it warns. */
int catalogue_add_options(const struct recipe *recipe, const char *image, json_t *options,
			  struct err *e);

/* The value of a flag in a command line, with one dash or two, or NULL. Letter case is ignored. */
const char *words_flag(const json_t *words, const char *flag);

struct builtin_recipe {
	const char *name, *text;
};

/* Made by package.mk. The last entry's name is NULL. */
extern const struct builtin_recipe builtin_recipes[];
