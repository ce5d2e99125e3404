#include "supervisor/volume/roots/roots.h"

#include <fnmatch.h>
#include <stdio.h>
#include <string.h>

#include "nsutil/mount/table.h"
#include "nsutil/path.h"
#include "nsutil/text.h"
#include "supervisor/volume/roots/persistent_dir.h"

struct resolution {
	const struct preset *preset;
	char name[PATH_MAX], path[PATH_MAX];
	char below[PATH_MAX]; /* the directory in it that the container was given, or "" */
};

static void note_shared_dir(const char *point, const struct mount_stack *stack, void *data)
{
	(void)stack;
	struct resolution *r = data;
	const char *below = path_below(r->path, point);

	if (fnmatch(r->preset->shared_below_root, below, FNM_PATHNAME) == 0)
		snprintf(r->below, sizeof r->below, "%s", below);
}

static int resolve_inside(const struct mntns *inside, void *data, struct err *e)
{
	struct resolution *r = data;
	struct mount_place place;

	if (path_resolve(r->path, r->name, e) < 0)
		return -1;
	if (!r->preset->shared_below_root)
		return 0;

	AUTO_MOUNT_TABLE struct mount_table *table = mount_table_read(inside, e);
	if (!table)
		return -1;
	if (!mount_table_place(table, r->path, &place) || !place.peer_group || place.master)
		mount_table_each_beneath(table, r->path, note_shared_dir, r);
	text_append(r->name, sizeof r->name, "", "%s", r->below);
	text_append(r->path, sizeof r->path, "", "%s", r->below);
	return 0;
}

static int add(struct roots *roots, const struct mntns *ns, enum level level,
	       struct preset_root given, struct err *e)
{
	struct resolution r = { .preset = roots->preset };

	if (roots->count == ROOTS_MAX)
		return err_set(
			e, ERR_INVALID, 0,
			"there are more than %d roots; give a directory that holds several of them",
			ROOTS_MAX);
	if (path_clean(r.name, given.path, strlen(given.path), e) < 0)
		return err_wrap(e, "'%s' cannot be a root", given.path);
	if (mntns_run(ns, resolve_inside, &r, sizeof r, e) < 0)
		return -1;

	struct root *root = &roots->list[roots->count++];
	*root = (struct root){ .name = strdup(r.name),
			       .path = strdup(r.path),
			       .level = level,
			       .optional = given.optional };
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
	free(roots->dropped);
	roots->dropped = NULL;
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

	if (!below && level == LEVEL_PUBLISH && roots->dropped && path_below(roots->dropped, clean))
		return err_set(e, ERR_INVALID, 0,
			       "the host would not see mounts beneath '%s'; give the container "
			       "that directory too, with shared propagation",
			       roots->dropped);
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
