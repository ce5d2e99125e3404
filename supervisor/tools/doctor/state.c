/* Whether the checkpoint will be there when it is needed. */
#include <fnmatch.h>
#include <string.h>
#include <unistd.h>

#include "nsutil/path.h"
#include "supervisor/tools/doctor/checks.h"
#include "supervisor/volume/roots/propagation.h"

/* In pieces, or it would hold trigraphs. */
#define HEX4 "????"
#define UUID HEX4 HEX4 "-" HEX4 "-" HEX4 "-" HEX4 "-" HEX4 HEX4 HEX4

static const char move_state[] = "set --state-dir to a directory of the host that is this driver's "
				 "alone, such as /var/lib/nssup/DRIVER, and mount it into the "
				 "container";

/* The mount table shows where on the host a bound directory lies. */
static const char *temporary_dir_by_location(const char *location)
{
	static const struct {
		const char *pattern, *temporary_dir;
	} places[] = {
		{ "*/pods/*/volumes/kubernetes.io~empty-dir/*",
		  "an emptyDir volume, which kubelet deletes with the pod" },
		{ "*/alloc/" UUID "/*", "an allocation's directory, which Nomad deletes with it" },
		{ "*/csi/plugins/" UUID "*",
		  "the socket's directory, which Nomad deletes when the plugin stops" },
		{ "/run/docker/plugins/*",
		  "the socket's directory, which Docker deletes when the plugin stops" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(places); i++)
		if (fnmatch(places[i].pattern, location, 0) == 0)
			return places[i].temporary_dir;
	return NULL;
}

static const char *temporary_dir_by_socket(const struct doctor_context *context, const char *state)
{
	const char *socket = context->settings->listen;
	char dir[PATH_MAX];
	struct err e;

	if (!socket || !context->roots.preset->deletes_socket_dir ||
	    path_resolve(dir, socket, &e) < 0)
		return NULL;
	dir[path_parent_length(dir, strlen(dir))] = '\0';
	return *dir && path_below(dir, state) ? "the socket's directory, which the orchestrator "
						"deletes when the plugin stops"
					      : NULL;
}

static const char *volatility(const struct doctor_context *context, const struct mount_place *place)
{
	if (strcmp(place->layer.fs_type, "tmpfs") == 0 ||
	    strcmp(place->layer.fs_type, "ramfs") == 0)
		return "in memory, so a reboot loses it";
	if (strcmp(place->point, "/") == 0 && !context->on_host && !mntns_is_foreign(&context->ns))
		return "on the container's root filesystem, so a new container starts without it";
	return NULL;
}

int check_state(struct doctor_context *context, struct err *e)
{
	const struct settings *settings = context->settings;
	char state[PATH_MAX], location[LOCATION_SIZE];
	struct mount_place place;

	if (path_resolve(state, settings->state_dir, e) < 0)
		return -1;
	/* Nothing suggests that a supervisor is meant to run here. */
	if (context->roots_guessed && !settings_is_set(settings, "state-dir") &&
	    access(state, F_OK) < 0)
		return 0;
	if (!context->roots_guessed && !mntns_is_foreign(&context->ns) &&
	    roots_check_layout(&context->roots, state, settings->listen, e) < 0) {
		finding_add(context->findings, SEVERITY_ERROR, "nested-directories", state, "%s",
			    e->msg);
		finding_remedy(context->findings,
			       "keep --state-dir and --listen outside the roots");
	}

	bool listed = point_locate(context->own_table, state, &place, location);
	const char *temporary_dir =
		temporary_dir_by_socket(context, state) ?: temporary_dir_by_location(state);
	const char *loss = listed ? volatility(context, &place) : NULL;
	if (!temporary_dir && listed)
		temporary_dir = temporary_dir_by_location(location);
	if (temporary_dir)
		finding_add(context->findings, SEVERITY_ERROR, "state-deleted", state,
			    "the state directory '%s' is in %s", state, temporary_dir);
	else if (loss)
		finding_add(context->findings, SEVERITY_WARNING, "state-volatile", state,
			    "the state directory '%s' is %s", state, loss);
	if (temporary_dir || loss)
		finding_remedy(context->findings, "%s", move_state);
	return 0;
}
