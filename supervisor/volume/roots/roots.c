#include "supervisor/volume/roots/roots.h"

#include <stdio.h>
#include <string.h>

#include "nsutil/path.h"
#include "nsutil/text.h"
#include "supervisor/volume/roots/persistent_dir.h"

static int resolve_inside(const struct mntns *inside, void *path, struct err *e)
{
	(void)inside;
	char resolved[PATH_MAX];

	if (path_resolve(resolved, path, e) < 0)
		return -1;
	memcpy(path, resolved, strlen(resolved) + 1);
	return 0;
}

static int add(struct roots *roots, const struct mntns *ns, enum level level,
	       struct preset_root given, struct err *e)
{
	char path[PATH_MAX];

	if (roots->count == ROOTS_MAX)
		return err_set(
			e, ERR_INVALID, 0,
			"there are more than %d roots; give a directory that holds several of them",
			ROOTS_MAX);
	if (path_clean(path, given.path, strlen(given.path), e) < 0)
		return err_wrap(e, "'%s' cannot be a root", given.path);

	struct root *root = &roots->list[roots->count++];
	*root = (struct root){ .name = strdup(path), .level = level, .optional = given.optional };
	if (mntns_run(ns, resolve_inside, path, sizeof path, e) < 0)
		return -1;
	root->path = strdup(path);
	return root->name && root->path ? 0 : err_nomem(e);
}

static int add_all(struct roots *roots, const struct mntns *ns, enum level level,
		   const struct text_list *given, const struct preset_root *preset, struct err *e)
{
	for (size_t i = 0; i < given->count; i++)
		if (add(roots, ns, level, (struct preset_root){ .path = given->items[i] }, e) < 0)
			return -1;
	for (; given->count == 0 && preset->path; preset++)
		if (add(roots, ns, level, *preset, e) < 0)
			return -1;
	return 0;
}

int roots_resolve(struct roots *roots, const struct mntns *ns, const struct preset *preset,
		  const struct text_list *staging, const struct text_list *targets, struct err *e)
{
	*roots = (struct roots){ .preset = preset };
	if (add_all(roots, ns, LEVEL_PUBLISH, targets, preset->target_roots, e) < 0)
		return -1;
	return add_all(roots, ns, LEVEL_STAGE, staging, preset->staging_roots, e);
}

void roots_clear(struct roots *roots)
{
	while (roots->count > 0) {
		roots->count--;
		free(roots->list[roots->count].name);
		free(roots->list[roots->count].path);
	}
}

const struct root *roots_first(const struct roots *roots, enum level level)
{
	for (size_t i = 0; i < roots->count; i++)
		if (roots->list[i].level == level)
			return &roots->list[i];
	return NULL;
}

static bool serves(const struct roots *roots, const struct root *root, enum level level)
{
	return root->level == level || !roots_first(roots, level);
}

int roots_refuse(const struct roots *roots, enum level level, struct wire_span path, struct err *e)
{
	const char *kind = level == LEVEL_STAGE ? "staging" : "target";
	char shown[320], names[400] = "";

	for (size_t i = 0; i < roots->count; i++)
		if (serves(roots, &roots->list[i], level))
			text_append(names, sizeof names, ", ", "'%s'", roots->list[i].name);
	text_escape(shown, sizeof shown, (const char *)path.data, path.size);
	err_prepend(e, "%s path '%s' is refused", kind, shown);
	return *names ? err_hint(e, "it must lie beneath a %s root: %s", kind, names) : -1;
}

/* What follows the deepest root that holds `path`, which is then in *found. */
static const char *below_root(const struct roots *roots, enum level level, const char *path,
			      const struct root **found)
{
	const char *best = NULL;

	for (const struct root *root = roots->list; root < roots->list + roots->count; root++) {
		const char *below = path_below(root->name, path);

		if (!below)
			below = path_below(root->path, path);
		if (below && *below && serves(roots, root, level) && (!best || below > best)) {
			best = below;
			*found = root;
		}
	}
	return best;
}

static int match(const struct roots *roots, enum level level, const char *clean, char out[PATH_MAX],
		 struct err *e)
{
	const struct root *root = NULL;
	const char *below = roots->count ? below_root(roots, level, clean, &root) : clean;
	const char *base = root && root->path[1] ? root->path : "";

	if (!below || strcmp(below, "/") == 0)
		return err_set(e, ERR_INVALID, 0, "it is outside the roots");
	if (snprintf(out, PATH_MAX, "%s%s", base, below) >= PATH_MAX)
		return err_set(e, ERR_INVALID, 0, "it is too long");
	for (size_t i = 0; i < roots->count; i++)
		if (path_below(out, roots->list[i].path))
			return err_set(e, ERR_INVALID, 0, "a mount there would hide a root");
	if (persistent_dir_holds(roots, out))
		return err_set(e, ERR_INVALID, 0, "it is in nssup's own directory");
	return 0;
}

int roots_match(const struct roots *roots, enum level level, struct wire_span path,
		char out[PATH_MAX], struct err *e)
{
	char clean[PATH_MAX];

	if (path_clean(clean, (const char *)path.data, path.size, e) < 0 ||
	    match(roots, level, clean, out, e) < 0)
		return roots_refuse(roots, level, path, e);
	return 0;
}
